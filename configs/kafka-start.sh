#!/usr/bin/env bash
# Starts the Compose stack's lone Kafka node with the given command, safely after a kill.
#
# A killed node comes back as the leader that it was, resumes any commit that it had begun, and is
# then fenced. Kafka 4.4.0 may drop that commit's markers (KAFKA-20734), and read_committed readers
# then wait for ever. A node that starts fenced is safe, so its controller first runs alone, with a
# session so short that it fences the absent broker at once.
set -euo pipefail

metadata_size() {
    wc -c "$KAFKA_LOG_DIRS"/__cluster_metadata-0/*.log 2>&1 || true
}

fence_former_self() {
    local properties controller size latest appends=0
    properties=$(mktemp)
    cat >"$properties" <<END
process.roles=controller
node.id=$KAFKA_NODE_ID
log.dirs=$KAFKA_LOG_DIRS
controller.quorum.voters=$KAFKA_CONTROLLER_QUORUM_VOTERS
controller.listener.names=CONTROLLER
listeners=CONTROLLER://${KAFKA_CONTROLLER_QUORUM_VOTERS#*@}
broker.session.timeout.ms=100
broker.heartbeat.interval.ms=50
END
    size=$(metadata_size)
    "${KAFKA_HOME:-/opt/kafka}/bin/kafka-server-start.sh" "$properties" &
    controller=$!

    # An active controller appends to its log twice a second. After six appends, it has been active
    # for many sessions. If it cannot start, the real start fails too, and says why.
    while ((appends < 6 && SECONDS < 120)) && kill -0 "$controller" 2>/dev/null; do
        sleep 0.5
        latest=$(metadata_size)
        if [[ $latest != "$size" ]]; then
            appends=$((appends + 1))
        fi
        size=$latest
    done
    kill "$controller" 2>/dev/null || true
    wait "$controller" || true
    rm "$properties"
}

if [[ -e $KAFKA_LOG_DIRS/meta.properties && ! -e $KAFKA_LOG_DIRS/.kafka_cleanshutdown ]]; then
    echo "Kafka was not shut down in good order. Fencing its former self before it starts."
    fence_former_self
fi
exec "$@"
