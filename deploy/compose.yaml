# Three nodes on one machine, with logins and without TLS. README.md has the commands.
#
# A client is sent to each partition's primary, at the address that its node advertises. That is
# the published one: 127.0.0.1, or PUBLISH_IP if that is set to another address of this machine.
# Other containers can be clients with `network_mode: host`, or once PUBLISH_IP is set.
name: stamplog

x-node: &node
  image: stamplog:0.1.0
  # It is built here, so nothing of that name is to be fetched.
  pull_policy: never
  command: [node]
  restart: unless-stopped
  # On SIGTERM a node hands its primaries over and syncs its logs.
  stop_grace_period: 1m
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits:
    nofile: 65536
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7600/health/ready"]
    interval: 2s
    timeout: 2s
    start_period: 5m

x-settings: &settings
  STAMPLOG_PEERS: 0=node0:7500,1=node1:7500,2=node2:7500
  STAMPLOG_LISTEN: 0.0.0.0:7400
  STAMPLOG_PEER_LISTEN: 0.0.0.0:7500
  STAMPLOG_HTTP_LISTEN: 0.0.0.0:7600
  STAMPLOG_KAFKA_LISTEN: 0.0.0.0:9092
  STAMPLOG_ADMIN_PASSWORD: ${ADMIN_PASSWORD:?put it in deploy/.env, as deploy/README.md shows}
  STAMPLOG_CLUSTER_SECRET: ${CLUSTER_SECRET:?put it in deploy/.env, as deploy/README.md shows}

services:
  node0:
    <<: *node
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      <<: *settings
      STAMPLOG_ID: 0
      STAMPLOG_ADVERTISE: ${PUBLISH_IP:-127.0.0.1}:7400
      STAMPLOG_HTTP_ADVERTISE: ${PUBLISH_IP:-127.0.0.1}:7600
      STAMPLOG_KAFKA_ADVERTISE: ${PUBLISH_IP:-127.0.0.1}:9092
    ports:
      - ${PUBLISH_IP:-127.0.0.1}:7400:7400
      - ${PUBLISH_IP:-127.0.0.1}:7600:7600
      - ${PUBLISH_IP:-127.0.0.1}:9092:9092
    volumes:
      - data0:/var/lib/stamplog

  node1:
    <<: *node
    environment:
      <<: *settings
      STAMPLOG_ID: 1
      STAMPLOG_ADVERTISE: ${PUBLISH_IP:-127.0.0.1}:7401
      STAMPLOG_HTTP_ADVERTISE: ${PUBLISH_IP:-127.0.0.1}:7601
      STAMPLOG_KAFKA_ADVERTISE: ${PUBLISH_IP:-127.0.0.1}:9093
    ports:
      - ${PUBLISH_IP:-127.0.0.1}:7401:7400
      - ${PUBLISH_IP:-127.0.0.1}:7601:7600
      - ${PUBLISH_IP:-127.0.0.1}:9093:9092
    volumes:
      - data1:/var/lib/stamplog

  node2:
    <<: *node
    environment:
      <<: *settings
      STAMPLOG_ID: 2
      STAMPLOG_ADVERTISE: ${PUBLISH_IP:-127.0.0.1}:7402
      STAMPLOG_HTTP_ADVERTISE: ${PUBLISH_IP:-127.0.0.1}:7602
      STAMPLOG_KAFKA_ADVERTISE: ${PUBLISH_IP:-127.0.0.1}:9094
    ports:
      - ${PUBLISH_IP:-127.0.0.1}:7402:7400
      - ${PUBLISH_IP:-127.0.0.1}:7602:7600
      - ${PUBLISH_IP:-127.0.0.1}:9094:9092
    volumes:
      - data2:/var/lib/stamplog

volumes:
  data0:
  data1:
  data2:
