"""Publish the head model to other threads, and save it without blocking the control loop."""

import logging
import math
from concurrent.futures import Future, ThreadPoolExecutor
from uuid import UUID

from headctl.learning.model import HeadModel
from headctl.storage.model_store import Store

SAVE_INTERVAL_S = 30.0

log = logging.getLogger(__name__)


class ModelAutosaver:
    """Loads the models from `store`, and writes updates back in a background thread."""

    def __init__(self, store: Store | None) -> None:
        self.warning: str | None = None
        self.head_model = store.load() if store else None  # the latest valid model
        self.archived_models = store.load_archived_models() if store else []
        self._store = store
        self._saved_model = self.head_model
        self._lineage_id: UUID | None = None
        self._last_save_s = -math.inf
        self._pending_write: Future[None] | None = None
        self._write_executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="save")

    def update_model(self, now_s: float, head_model: HeadModel | None) -> None:
        """Save a newly identified model immediately, and its updates every `SAVE_INTERVAL_S`."""
        if self._pending_write and self._pending_write.done():
            self._pending_write.result()  # raises the writer thread's exception, if any
        if head_model is None:
            return
        is_new_lineage = head_model.lineage_id != self._lineage_id
        self._lineage_id = head_model.lineage_id
        if is_new_lineage:  # save the previous model's final state before it is replaced
            self._write_executor.submit(self._write_model, self.head_model)
        if self.head_model is None or head_model.version != self.head_model.version:
            self.head_model = head_model
        if is_new_lineage or now_s - self._last_save_s >= SAVE_INTERVAL_S:
            self._last_save_s = now_s
            self._pending_write = self._write_executor.submit(self._write_model, self.head_model)

    def close(self) -> None:
        """Save the latest model, and wait for all writes to finish."""
        self._write_executor.submit(self._write_model, self.head_model)
        self._write_executor.shutdown()

    def _write_model(self, head_model: HeadModel | None) -> None:
        if self._store is None or head_model is None or head_model is self._saved_model:
            return
        try:
            self._store.save(head_model)
        except (OSError, ValueError) as error:
            if not self.warning:
                log.warning("Cannot save the head model; tracking continues: %s", error)
            self.warning = f"cannot save the learned head: {error}"
        else:
            self._saved_model = head_model
            self.warning = None
