# Kafka, workers, a feeder, Prometheus and Grafana. Start with: docker compose up --build
name: stream-nb

services:
  kafka:
    image: apache/kafka:4.4.0
    # The image's own command, behind a guard for a restart after a kill.
    command: bash /kafka-start.sh /etc/kafka/docker/run
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      # Clients follow the advertised address, which differs for containers and for the host.
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - kafka-data:/var/lib/kafka/data
      - ./configs/kafka-start.sh:/kafka-start.sh:ro
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --list
      interval: 10s
      timeout: 30s
      start_period: 60s

  # A worker refuses to start without its input topic.
  input-topic:
    image: apache/kafka:4.4.0
    command: >
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092
      --create --if-not-exists --topic shuttle --partitions 4
    depends_on:
      kafka:
        condition: service_healthy

  worker:
    build: .
    command: serve -c /configs/shuttle.toml
    environment:
      STREAM_NB_KAFKA__BOOTSTRAP_SERVERS: kafka:19092
    ports:
      # One port for each replica, up to one replica for each partition.
      - 127.0.0.1:9464-9467:9464
    volumes:
      - ./configs:/configs:ro
    restart: unless-stopped
    depends_on:
      input-topic:
        condition: service_completed_successfully

  feeder:
    build: .
    command: send shuttle.csv.gz --topic shuttle --bootstrap kafka:19092 --rate 50
    init: true
    depends_on:
      input-topic:
        condition: service_completed_successfully

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./configs/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./configs/prometheus-alerts.yml:/etc/prometheus/prometheus-alerts.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./configs/grafana:/etc/grafana:ro
    depends_on:
      - prometheus

volumes:
  kafka-data:
