"""What pages and the API call: permissions, scans, plans and jobs."""
