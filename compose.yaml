# QUEUEDECK_PASSWORD=… docker compose up, then log in as admin at http://localhost:8080
services:
  queuedeck:
    build: .
    ports: ["127.0.0.1:8080:8080"]
    environment:
      QUEUEDECK_PASSWORD: ${QUEUEDECK_PASSWORD:?choose a password for the user admin}
      QUEUEDECK_BROKERS: redis=redis://redis rabbitmq=amqp://guest:guest@rabbitmq
    volumes: ["queuedeck:/data"]
    depends_on: [redis, rabbitmq]
  redis:
    image: redis:8
    command: redis-server --appendonly yes
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
  rabbitmq:
    image: rabbitmq:4-management
    hostname: rabbitmq
    ports: ["127.0.0.1:5672:5672"]
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
volumes:
  queuedeck:
  redis:
  rabbitmq:
