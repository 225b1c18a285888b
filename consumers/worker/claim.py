"""A process's claim to the service's name, which makes its config the newest."""

from contextlib import closing

import structlog

from ..config.service import Config
from ..kafka.port import Cluster
from ..model_store.learning_log import ENTRY, Configured
from ..model_store.ledger import Ledger
from ..model_store.replica import Replica
from ..model_store.snapshots import SnapshotStore
from ..model_store.stored_config import StoredConfig
from ..model_store.stored_model import StoredModel
from ..model_store.transactional_ids import fence_format_1

log = structlog.get_logger()


class Claim:
    """A process's claim to the service's name, made by writing its config to the learning log.

    It is made once, so a worker that only recovers from an error stays behind newer ones.
    """

    def __init__(self, config: Config, *, replace: bool) -> None:
        self._config = config
        self._own = StoredConfig.of(config)
        self._replace = replace
        self.made = False

    def replace_unrelated(self, cluster: Cluster, snapshots: SnapshotStore) -> None:
        """Replace another service's model under this name by an empty one, on --replace-config.

        Carrying it over would keep nothing but its classes, which would be the wrong ones.
        """
        if self.made or not self._replace:
            return
        stored = StoredModel(cluster, self._config, snapshots)
        owner = stored.ledger().owner
        if owner and not owner.is_related(self._own):
            stored.replace(self._own.build(), "import", Ledger())
            log.warning("took the name over, with an empty model", former_inputs=owner.inputs)

    def make(self, cluster: Cluster, replica: Replica) -> None:
        """Log this process's config as the newest, unless it is so already or was logged before.

        Any transaction that a worker of the log's first format left open is aborted first.
        """
        replica.require_own_name()
        newest = replica.ledger.config
        if newest is None or (newest != self._own and not self.made):
            fence_format_1(cluster, self._config, replica.ledger)
            with closing(cluster.writer()) as writer:
                writer.append(replica.log, b"config", ENTRY.seal(Configured(self._own)))
        self.made = True
