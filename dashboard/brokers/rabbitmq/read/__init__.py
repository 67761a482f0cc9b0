"""Looking at messages, which on RabbitMQ means taking them and handing them back."""
