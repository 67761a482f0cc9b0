"""Throwaway brokers with live traffic."""
