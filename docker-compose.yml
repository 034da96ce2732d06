# Kafka, Redis, the worker, the review page and simulated traffic: see docs/demo.md.
# Nothing here has a password, so every port is published on loopback only.
name: fraud-worker

x-fraud-worker: &fraud-worker
  build:
    context: .
    dockerfile: deploy/Dockerfile
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  kafka:
    image: &kafka-image apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://:19093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:19093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      # The internal topics default to three replicas, which one node can't give.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

  topics:
    image: *kafka-image
    depends_on:
      kafka: { condition: service_healthy }
    entrypoint: [sh, -ec]
    command:
      - |
        create() {
          /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists "$$@"
        }
        create --topic transactions --partitions 4
        create --topic alerts --partitions 1
        create --topic dead-letters --partitions 1
        create --topic feedback --partitions 1 --config retention.ms=-1

  redis:
    image: redis:8.2-alpine
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      timeout: 3s
      start_period: 30s

  worker:
    <<: *fraud-worker
    command: [run]
    restart: unless-stopped
    stop_grace_period: 30s
    depends_on:
      topics: { condition: service_completed_successfully }
      redis: { condition: service_healthy }
    environment:
      FRAUD_KAFKA__BOOTSTRAP_SERVERS: kafka:19092
      FRAUD_REDIS__URL: redis://redis:6379/0
      FRAUD_HTTP__HOST: 0.0.0.0
    ports: ["127.0.0.1:9464:9464"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:9464/readyz", timeout=3)
      interval: 10s
      timeout: 5s
      start_period: 120s

  # With no login, the review page listens only on loopback, which a published port can't reach.
  # So it shares this container's network, and nginx passes the port on.
  review-port:
    image: nginx:1.28-alpine
    restart: unless-stopped
    ports: ["127.0.0.1:8464:8080"]
    volumes: ["./deploy/review-proxy.conf:/etc/nginx/conf.d/default.conf:ro"]

  review:
    <<: *fraud-worker
    command: [review]
    restart: unless-stopped
    network_mode: service:review-port
    depends_on:
      topics: { condition: service_completed_successfully }
    environment:
      FRAUD_KAFKA__BOOTSTRAP_SERVERS: kafka:19092
      FRAUD_REDIS__URL: redis://redis:6379/0
      FRAUD_REVIEW__DATABASE: sqlite:////var/lib/fraud-worker/review.db
    volumes: ["review:/var/lib/fraud-worker"]

  simulator:
    <<: *fraud-worker
    command: [simulate, --kafka, "kafka:19092", --days, "365", --rate, "200", --resume]
    init: true
    depends_on:
      topics: { condition: service_completed_successfully }

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    restart: unless-stopped
    depends_on: [prometheus]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/datasources.yml:/etc/grafana/provisioning/datasources/fraud-worker.yml:ro
      - ./deploy/grafana/providers.yml:/etc/grafana/provisioning/dashboards/fraud-worker.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/fraud-worker.json:ro
    environment:
      # Anyone may look, and there is no administrator with a well-known password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fraud-worker.json

volumes:
  kafka:
  redis:
  review:
