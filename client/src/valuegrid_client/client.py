"""The entry point: one connection pool to one service."""

import gzip
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import httpx

from valuegrid_client import models
from valuegrid_client.encoding import encode_json, expand_datasets
from valuegrid_client.errors import PreconditionFailedError
from valuegrid_client.jobs import Job, Sweep
from valuegrid_client.records import Alias, Dataset, Document
from valuegrid_client.transport import Transport, build_path

DEFAULT_TIMEOUT = httpx.Timeout(120, connect=10)


class Client:
    """A client for the service at `url`. It is thread-safe, and usable as a context manager.

    Args:
        url: The service's base URL.
        api_key: The API key or the read-only key, if the service requires one.
        max_retries: How often a request is repeated after a network error or a 429, 502, 503 or
            504, with exponential backoff. A repeated request never takes effect twice.
        http_client: Sets timeouts, proxies or certificates. `close` closes it.
    """

    def __init__(
        self,
        url: str = "http://localhost:8000",
        api_key: str | None = None,
        *,
        max_retries: int = 5,
        http_client: httpx.Client | None = None,
    ) -> None:
        http_client = http_client or httpx.Client(timeout=DEFAULT_TIMEOUT)
        self.transport = Transport(url, api_key, http_client, max_retries)

    def close(self) -> None:
        self.transport.http_client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit_job(
        self, spec: Document | None = None, /, *, idempotency_key: str | None = None, **fields: Any
    ) -> Job:
        """Submit the job `spec`, with `fields` as further keys, and return without waiting.

        A spec may contain numpy arrays, and a `Job` or `Dataset` wherever it names one.
        Submitting again with the same `idempotency_key` returns the same job.
        """
        return Job.submit(self.transport, expand_datasets((spec or {}) | fields), idempotency_key)

    def run_job(
        self,
        spec: Document | None = None,
        /,
        *,
        timeout: float | None = None,
        progress: bool = False,
        **fields: Any,
    ) -> Job:
        """Call `submit_job` with `spec` and `fields`, then `Job.wait` with the other arguments."""
        return self.submit_job(spec, **fields).wait(timeout=timeout, progress=progress)

    def get_job(self, reference: str) -> Job:
        """Return the job whose id or "@alias" is `reference`."""
        return Job(self.transport, self.transport.get_json(build_path("jobs", reference)))

    def iter_jobs(self, **filters: Any) -> Iterator[Job]:
        """Yield the jobs that match `filters` such as `status`, newest first."""
        documents = self.transport.iter_items(build_path("jobs"), **filters)
        return (Job(self.transport, document) for document in documents)

    def submit_sweep(
        self, body: Document | None = None, /, *, idempotency_key: str | None = None, **fields: Any
    ) -> Sweep:
        """Like `submit_job`, for a sweep with the keys `base`, `vary` and `seeds`."""
        body = (body or {}) | fields
        if "base" in body:
            body["base"] = expand_datasets(body["base"])
        return Sweep.submit(self.transport, body, idempotency_key)

    def run_sweep(
        self,
        body: Document | None = None,
        /,
        *,
        timeout: float | None = None,
        progress: bool = False,
        **fields: Any,
    ) -> Sweep:
        """Call `submit_sweep` with `body` and `fields`, then `Sweep.wait` with the others."""
        return self.submit_sweep(body, **fields).wait(timeout=timeout, progress=progress)

    def get_sweep(self, sweep_id: str) -> Sweep:
        return Sweep(self.transport, self.transport.get_json(build_path("sweeps", sweep_id)))

    def iter_sweeps(self) -> Iterator[Sweep]:
        """Yield the sweeps, newest first."""
        documents = self.transport.iter_items(build_path("sweeps"))
        return (Sweep(self.transport, document) for document in documents)

    def upload_dataset(self, source: Any, **options: str | Sequence[str]) -> Dataset:
        """Upload a log or a transition table.

        Args:
            source: A file's path or bytes, or a pandas or polars data frame.
            options: `kind`, `episode_end`, or the file's columns for a standard column:
                `episode="customer_id", state=["tier", "tenure"]`.
        """
        content = _read_source(source)
        is_compressed = content.startswith(b"\x1f\x8b")
        return self._post_dataset(content if is_compressed else gzip.compress(content, 1), options)

    def upload_mdp(
        self,
        P: Any,  # noqa: N803
        R: Any = None,  # noqa: N803
        *,
        order: models.AxisOrder | None = None,
        is_cost: bool = False,
    ) -> Dataset:
        """Upload the nonzero transitions of an MDP. Pass the result as a job's `environment`.

        Args:
            P: Transition probabilities as a three-axis array or a list of dense or scipy.sparse
                matrices, or Gymnasium's `env.unwrapped.P`, which includes the rewards.
            R: Rewards with shape (n_states,), (n_states, n_actions) or that of `P`. With two axes,
                NaN or an infinity marks an illegal action.
            order: "action_first" for `P[action][state, next_state]`, or "state_first". The
                default is the one that fits the shape, and "action_first" if both do.
            is_cost: Whether the rewards are costs to minimize.
        """
        if isinstance(P, Mapping) != (R is None):
            raise ValueError("Expected the matrices P and R, or a Gymnasium model as P without R.")
        if R is None:
            outcomes = models.convert_gymnasium_model(P)
        else:
            outcomes = models.convert_matrices(P, R, order)
        content = models.encode_outcomes(outcomes, "cost" if is_cost else "reward")
        return self._post_dataset(content, {"kind": "transitions"})

    def get_dataset(self, dataset_id: str) -> Dataset:
        return Dataset(dataset_id, self.transport.get_json(build_path("datasets", dataset_id)))

    def iter_datasets(self) -> Iterator[Dataset]:
        """Yield the uploaded datasets."""
        documents = self.transport.iter_items(build_path("datasets"))
        return (Dataset(document["id"], document) for document in documents)

    def delete_dataset(self, dataset_id: str) -> None:
        """Delete the dataset `dataset_id`, which no job may use."""
        self.transport.delete_resource(build_path("datasets", dataset_id))

    def get_alias(self, name: str) -> Alias:
        """Return the alias `name`, with or without its "@"."""
        response = self.transport.send_request("GET", _build_alias_path(name))
        return _parse_alias(response)

    def list_aliases(self) -> dict[str, str]:
        """Return job ids by alias name."""
        items = self.transport.get_json(build_path("aliases"))["items"]
        return {item["name"]: item["job"] for item in items}

    def set_alias(self, name: str, job: Job | str, *, if_match: str | None = None) -> Alias:
        """Point the alias `name` at the succeeded `job`, and return the alias as it is afterwards.

        With an `Alias.etag` as `if_match`, raise `PreconditionFailedError` if it has moved since.
        """
        job_id = job.id if isinstance(job, Job) else self.get_job(job).id
        return self._move_alias(name, job_id, if_match, is_rollback=False)

    def roll_back_alias(self, name: str, *, if_match: str | None = None) -> Alias:
        """Return the alias `name` to its previous job. `if_match` is as in `set_alias`."""
        alias = self.get_alias(name)
        # The condition keeps a retry from rolling back twice.
        etag = alias.etag if if_match is None else if_match
        return self._move_alias(name, alias.previous_job_id, etag, is_rollback=True)

    def delete_alias(self, name: str) -> None:
        """Delete the alias `name` and its history, but not its jobs."""
        self.transport.delete_resource(_build_alias_path(name))

    def _move_alias(
        self, name: str, job_id: str | None, etag: str | None, *, is_rollback: bool
    ) -> Alias:
        path, headers = _build_alias_path(name), {} if etag is None else {"If-Match": etag}
        try:
            if is_rollback:
                self.transport.send_request("POST", f"{path}/rollback", headers=headers)
            else:
                self.transport.send_request("PUT", path, {}, encode_json({"job": job_id}), headers)
        except PreconditionFailedError as error:
            # An attempt whose response was lost changes the ETag, and so fails its own retry.
            if not error.was_retried or self.get_alias(name).job_id != job_id:
                raise
        return self.get_alias(name)

    def _post_dataset(self, gzipped_content: bytes, query: Mapping[str, Any]) -> Dataset:
        document = self.transport.send_request(
            "POST", build_path("datasets"), query, gzipped_content, {"Content-Encoding": "gzip"}
        ).json()
        return Dataset(document["id"], document)


def _build_alias_path(name: str) -> str:
    return build_path("aliases", name.removeprefix("@"))


def _parse_alias(response: httpx.Response) -> Alias:
    body = response.json()
    etag = response.headers["ETag"]
    return Alias(body["name"], body["job"], etag, body["previous"], body["history"])


def _read_source(source: Any) -> bytes:
    if isinstance(source, bytes):
        return source
    if isinstance(source, str | os.PathLike):
        return Path(source).read_bytes()
    if hasattr(source, "write_parquet"):
        buffer = io.BytesIO()
        source.write_parquet(buffer)
        return buffer.getvalue()
    if hasattr(source, "to_csv"):
        # pandas needs another package for Parquet. A named index holds data, such as the episode.
        index_names = [name for name in source.index.names if name and name not in source.columns]
        frame = source.reset_index(index_names) if index_names else source
        return str(frame.to_csv(index=False)).encode()
    raise TypeError(f"Expected a path, bytes or a data frame; got a {type(source).__name__}.")
