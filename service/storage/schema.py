"""The database schema. Changing a table or column requires a migration."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    false,
)

SPEC_FORMAT = 1
ACTIVE_STATUSES = ("queued", "running")
TERMINAL_STATUSES = ("succeeded", "failed", "cancelled")

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)


def _build_submission_columns() -> list[Column]:  # type: ignore[type-arg]
    """Return the columns common to jobs and sweeps. Times are Unix time on the database's clock."""
    return [
        Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("id", String, nullable=False, unique=True),
        Column("name", String),
        Column("format", Integer, nullable=False),
        Column("idempotency_key", String, unique=True),
        Column("body_digest", String),
        Column("created_at", Double, nullable=False),
    ]


def _build_job_id_column() -> Column[str]:
    return Column("job_id", String, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)


sweeps = Table(
    "sweeps",
    metadata,
    *_build_submission_columns(),
    Column("seeds", Text, nullable=False),
    Column("settings", Text, nullable=False),
    Column("rank_by", String),
    Column("is_cost", Boolean, nullable=False, server_default=false()),
    sqlite_autoincrement=True,
)

jobs = Table(
    "jobs",
    metadata,
    *_build_submission_columns(),
    Column("status", String, nullable=False),
    Column("algorithm", String, nullable=False),
    Column("sweep_id", String, ForeignKey("sweeps.id")),
    Column("variant", Integer),
    Column("priority", Integer, nullable=False),
    # The fencing token: every write by a worker is conditional on the attempt that it claimed.
    Column("attempt", Integer, nullable=False),
    Column("lost_attempts", Integer, nullable=False),
    Column("worker", String),
    Column("lease_until", Double),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("episodes", BigInteger, nullable=False),
    Column("steps", BigInteger, nullable=False),
    Column("fraction", Double, nullable=False),
    Column("spec", Text, nullable=False),
    Column("result", Text),
    Column("error", Text),
    # The spec as it was submitted, without derived defaults. NULL for jobs of revision 0001.
    Column("request", Text),
    Index(None, "status", "seq"),
    Index(None, "algorithm", "seq"),
    Index("ix_jobs_algorithm_status", "algorithm", "status", "seq"),
    Index(None, "name", "seq"),
    Index(None, "sweep_id", "status"),
    sqlite_autoincrement=True,
)

# Arrays are keyed by name, and episode blocks also by the index of their first episode.
outputs = Table(
    "outputs",
    metadata,
    _build_job_id_column(),
    Column("name", String, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

datasets = Table(
    "datasets",
    metadata,
    Column("id", String, primary_key=True),
    # False for a dataset extracted from a spec, which is deleted with the last job that uses it.
    Column("uploaded", Boolean, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Column("stored_at", Double),
)

# Uploaded datasets in upload order. SQLite would read all of `data` to reach a later column.
dataset_uploads = Table(
    "dataset_uploads",
    metadata,
    Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column(
        "dataset_id",
        String,
        ForeignKey("datasets.id", ondelete="CASCADE"),
        nullable=False,
        unique=True,
    ),
    Column("summary", Text),
    Column("episode_ids", LargeBinary),
    sqlite_autoincrement=True,
)

job_datasets = Table(
    "job_datasets",
    metadata,
    _build_job_id_column(),
    Column("dataset_id", String, ForeignKey("datasets.id"), primary_key=True, index=True),
)

aliases = Table(
    "aliases",
    metadata,
    Column("name", String, primary_key=True),
    Column("job_id", String, ForeignKey("jobs.id"), nullable=False, index=True),
    # The target of a rollback.
    Column("previous_job_id", String, ForeignKey("jobs.id"), index=True),
)

# One row per assignment of an alias. The newest `seq` of an alias is its ETag.
alias_history = Table(
    "alias_history",
    metadata,
    Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column(
        "name", String, ForeignKey("aliases.name", ondelete="CASCADE"), nullable=False, index=True
    ),
    # Not a foreign key: the history outlives deleted jobs.
    Column("job_id", String, nullable=False),
    Column("is_rollback", Boolean, nullable=False),
    Column("is_reverted", Boolean, nullable=False),
    Column("created_at", Double),
    sqlite_autoincrement=True,
)

# The jobs that a job's spec names in `start_from` or in a policy.
job_references = Table(
    "job_references",
    metadata,
    _build_job_id_column(),
    Column(
        "source_job_id",
        String,
        ForeignKey("jobs.id", ondelete="CASCADE"),
        primary_key=True,
        index=True,
    ),
)

# Cumulative counters, so that metrics do not scan the jobs table.
counters = Table(
    "tallies",
    metadata,
    Column("name", String, primary_key=True),
    Column("amount", Double, nullable=False),
)
