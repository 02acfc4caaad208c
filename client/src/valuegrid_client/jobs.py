"""Jobs and sweeps."""

import io
import math
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import NDArray

from valuegrid_client.encoding import Identified, encode_json
from valuegrid_client.errors import JobFailedError, WaitTimeoutError
from valuegrid_client.records import Diff, Document, LookupResult
from valuegrid_client.transport import Transport, build_path

if TYPE_CHECKING:
    import pandas

LONG_POLL_SECONDS = 30
MIN_POLL_SECONDS = 0.5
"""The progress bar's update interval, and the pause after a long poll that returns early."""


class Submission(Identified):
    """What jobs and sweeps share. `document` is the service's latest response for it."""

    collection: ClassVar[str]

    def __init__(self, transport: Transport, document: Document) -> None:
        self._transport = transport
        self.document = document
        self.id = document["id"]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.status}>"

    @classmethod
    def submit(
        cls, transport: Transport, body: object, idempotency_key: str | None = None, **query: Any
    ) -> Self:
        """Post `body` with the `query` parameters. A missing `idempotency_key` is generated."""
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        path = build_path(cls.collection)
        response = transport.send_request("POST", path, query, encode_json(body), headers)
        return cls(transport, response.json())

    @property
    def status(self) -> str:
        """One of "queued", "running", "succeeded", "failed" and "cancelled"."""
        return str(self.document["status"])

    @property
    def is_finished(self) -> bool:
        return self.status not in ("queued", "running")

    def refresh(self, wait_seconds: float = 0) -> Self:
        """Update `document`, after waiting up to `wait_seconds` (at most 60) for completion."""
        self.document = self._transport.get_json(self._build_path(), wait=wait_seconds)
        return self

    def wait(
        self, *, timeout: float | None = None, progress: bool = False, check: bool = True
    ) -> Self:
        """Wait until it has finished, and return it.

        Args:
            timeout: The maximum wait in seconds, after which `WaitTimeoutError` is raised.
            progress: Whether to show a progress bar, which requires tqdm.
            check: Whether to raise `JobFailedError` unless it succeeded.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        poll_seconds = MIN_POLL_SECONDS if progress else LONG_POLL_SECONDS
        with _open_progress_bar(self.id, enabled=progress) as set_fraction:
            while not self.is_finished:
                set_fraction(self.document["progress"]["fraction"])
                start_time = time.monotonic()
                if not self.refresh(max(0, min(poll_seconds, deadline - start_time))).is_finished:
                    if time.monotonic() >= deadline:
                        raise WaitTimeoutError(self)
                    next_poll_time = min(start_time + MIN_POLL_SECONDS, deadline)
                    time.sleep(max(0, next_poll_time - time.monotonic()))
            set_fraction(self.document["progress"]["fraction"])
        if check and self.status != "succeeded":
            raise JobFailedError(self)
        return self

    def cancel(self) -> Self:
        """Cancel whatever is queued or running."""
        self.document = self._transport.send_request("POST", self._build_path("cancel")).json()
        return self

    def delete(self) -> None:
        """Delete it with all its data."""
        self._transport.delete_resource(self._build_path())

    def get_curve(self, **query: Any) -> Document:
        """Return the learning curve, with `query` parameters such as `window`."""
        return self._transport.get_json(self._build_path("curve"), **query)

    def _build_path(self, *segments: object) -> str:
        return build_path(self.collection, self.id, *segments)

    def _download_file(self, *segments: str, **query: Any) -> bytes:
        return self._transport.send_request("GET", self._build_path(*segments), query).content


class Job(Submission):
    """One job. It stays the same job if the alias that it was fetched by moves."""

    collection = "jobs"

    @property
    def spec(self) -> Document:
        """The spec with all defaults resolved. Submitting it reproduces the tables."""
        return cast(Document, self.document["spec"])

    @property
    def result(self) -> Document | None:
        """The figures and warnings of a succeeded job."""
        return cast(Document | None, self.document["result"])

    def get_table(self, name: str, **query: Any) -> NDArray[np.float64]:
        """Return the table `name` with one dimension per axis, and NaN for no estimate.

        `query` has parameters such as `snapshot`. `get_table_json` returns the axes' labels.
        """
        content = self.export_table(name, "npy", **query)
        return cast(NDArray[np.float64], np.load(io.BytesIO(content), allow_pickle=False))

    def get_table_json(self, name: str, **query: Any) -> Document:
        """Return the table `name` as `{"name", "shape", "axes", "grid"}`."""
        return self._transport.get_json(self._build_path("tables", name), **query)

    def get_data_frame(self, name: str, **query: Any) -> "pandas.DataFrame":
        """Return the table `name` with a row per state, and a column per action if it has those."""
        import pandas

        table = self.get_table_json(name, **query)
        indexes = [
            pandas.Index(
                [tuple(label) if type(label) is list else label for label in axis["labels"]]
                if "labels" in axis
                else range(size),
                name=axis["name"],
                tupleize_cols=False,
            )
            for axis, size in zip(table["axes"], table["shape"], strict=True)
        ]
        has_action_axis = name in ("q", "action_counts")
        columns = indexes.pop() if has_action_axis else [name]
        index = indexes[0] if len(indexes) == 1 else pandas.MultiIndex.from_product(indexes)
        cells = np.array(table["grid"], np.float64).reshape(len(index), len(columns))
        return pandas.DataFrame(cells, index, columns)

    def export_table(self, name: str, file_format: str, **query: Any) -> bytes:
        """Return the table `name` in `file_format`: csv, npy, txt, json, svg or png."""
        return self._download_file("tables", f"{name}.{file_format}", **query)

    def lookup_state(self, state: Any, **query: Any) -> LookupResult:
        """Return the value and best actions of `state`: a label, coordinates or an observation."""
        return self.lookup_states([state], **query)[0]

    def lookup_states(self, states: Iterable[Any], **query: Any) -> list[LookupResult]:
        """Look up `states` in one request, with `query` parameters such as `time`.

        With `on_unknown="null"`, the item of an unknown state is None.
        """
        return self._lookup_items({"states": list(states)}, query)

    def lookup_observations(self, observations: Iterable[Any], **query: Any) -> list[LookupResult]:
        """Like `lookup_states`, but integers in `observations` are never read as bin indices."""
        return self._lookup_items({"observations": list(observations)}, query)

    def get_diff(self, other: "Job | str", limit: int = 100, **query: Any) -> Diff:
        """Compare with `other`, a job, id or "@alias", listing up to `limit` (≤ 10,000) states."""
        other_reference = other.id if isinstance(other, Job) else other
        page = self._transport.get_json(
            self._build_path("diff"), other=other_reference, limit=limit, **query
        )
        return Diff(page["changed_count"], page["items"])

    def iter_episodes(self) -> Iterator[Document]:
        """Yield the summary of each episode, in order."""
        return self._transport.iter_items(self._build_path("episodes"), limit=10_000)

    def get_episode(self, index: int) -> Document:
        """Return the episode with the zero-based `index`, with its steps if they were recorded."""
        return self._transport.get_json(self._build_path("episodes", index))

    def _lookup_items(self, body: Document, query: dict[str, Any]) -> list[LookupResult]:
        path = self._build_path("lookup")
        response = self._transport.send_request("POST", path, query, encode_json(body))
        return cast(list[LookupResult], response.json()["items"])

    def _repr_png_(self) -> bytes | None:
        """Show the values in a notebook."""
        return self.export_table("values", "png") if self.status == "succeeded" else None


class Sweep(Submission):
    """A job for each combination of settings and each seed."""

    collection = "sweeps"

    @property
    def variants(self) -> list[Document]:
        """Each combination's `settings`, `jobs` and figures, best first."""
        if "variants" not in self.document:  # A listing omits them.
            self.refresh()
        return cast(list[Document], self.document["variants"])

    def get_jobs(self, rank: int = 0) -> list[Job]:
        """Return the jobs, one per seed, of the variant at `rank`, where 0 is the best."""
        return [
            Job(self._transport, self._transport.get_json(build_path("jobs", job_id)))
            for job_id in self.variants[rank]["jobs"]
        ]

    def _repr_png_(self) -> bytes | None:
        """Show the learning curves in a notebook."""
        return self._download_file("curve.png") if self.status == "succeeded" else None


@contextmanager
def _open_progress_bar(description: str, *, enabled: bool) -> Iterator[Callable[[float], None]]:
    """Yield a function that sets the completed fraction, from 0 to 1."""
    if not enabled:
        yield lambda fraction: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=100, desc=description, unit="%") as bar:
        yield lambda fraction: bar.update(round(100 * fraction) - bar.n)
