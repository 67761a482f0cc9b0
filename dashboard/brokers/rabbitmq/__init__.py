"""RabbitMQ, through its management API and AMQP."""
