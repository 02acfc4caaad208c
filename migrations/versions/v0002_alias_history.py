"""Add the alias history, job references, submitted specs, and dataset and sweep metadata."""

import time

import orjson
import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("request", sa.Text()))
    op.drop_column("jobs", "final_reward")
    op.drop_column("jobs", "gap")
    _add_sweep_ranking()
    _add_dataset_timestamps()
    _add_dataset_uploads()
    _add_alias_history()
    _add_job_references()


def _add_sweep_ranking() -> None:
    op.add_column("sweeps", sa.Column("rank_by", sa.String()))
    op.add_column(
        "sweeps", sa.Column("is_cost", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.execute("UPDATE sweeps SET rank_by = 'gap'")


def _add_dataset_timestamps() -> None:
    op.add_column("datasets", sa.Column("stored_at", sa.Double()))
    op.execute(sa.text("UPDATE datasets SET stored_at = :now").bindparams(now=time.time()))


def _add_dataset_uploads() -> None:
    op.create_table(
        "dataset_uploads",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("dataset_id", sa.String(), nullable=False),
        sa.Column("summary", sa.Text()),
        sa.Column("episode_ids", sa.LargeBinary()),
        sa.ForeignKeyConstraint(
            ["dataset_id"],
            ["datasets.id"],
            name=op.f("fk_dataset_uploads_dataset_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("seq", name=op.f("pk_dataset_uploads")),
        sa.UniqueConstraint("dataset_id", name=op.f("uq_dataset_uploads_dataset_id")),
        sqlite_autoincrement=True,
    )
    op.execute(
        "INSERT INTO dataset_uploads (dataset_id)"
        " SELECT id FROM datasets WHERE uploaded ORDER BY id"
    )


def _add_alias_history() -> None:
    # SQLite accepts a foreign key on an existing table only as part of a new column.
    op.execute(
        "ALTER TABLE aliases ADD COLUMN previous_job_id VARCHAR"
        " CONSTRAINT fk_aliases_previous_job_id REFERENCES jobs (id)"
    )
    op.create_index(op.f("ix_aliases_previous_job_id"), "aliases", ["previous_job_id"])
    op.create_table(
        "alias_history",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("is_rollback", sa.Boolean(), nullable=False),
        sa.Column("is_reverted", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double()),
        sa.ForeignKeyConstraint(
            ["name"], ["aliases.name"], name=op.f("fk_alias_history_name"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("seq", name=op.f("pk_alias_history")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_alias_history_name"), "alias_history", ["name"])
    op.execute(
        "INSERT INTO alias_history (name, job_id, is_rollback, is_reverted)"
        " SELECT name, job_id, false, false FROM aliases ORDER BY name"
    )


def _add_job_references() -> None:
    op.create_table(
        "job_references",
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("source_job_id", sa.String(), nullable=False),
        *(
            sa.ForeignKeyConstraint(
                [column], ["jobs.id"], name=op.f(f"fk_job_references_{column}"), ondelete="CASCADE"
            )
            for column in ("job_id", "source_job_id")
        ),
        sa.PrimaryKeyConstraint("job_id", "source_job_id", name=op.f("pk_job_references")),
    )
    op.create_index(op.f("ix_job_references_source_job_id"), "job_references", ["source_job_id"])
    connection = op.get_bind()
    select_candidates = sa.text(
        """SELECT id, spec FROM jobs WHERE spec LIKE '%"start_from"%' OR spec LIKE '%"job"%'"""
    )
    references = [
        {"job_id": job_id, "source_job_id": source_job_id}
        for job_id, spec_json in connection.execute(select_candidates)
        for source_job_id in _extract_source_job_ids(spec_json)
    ]
    if references:
        insert_if_source_exists = sa.text(
            "INSERT INTO job_references SELECT :job_id, id FROM jobs WHERE id = :source_job_id"
        )
        connection.execute(insert_if_source_exists, references)


def _extract_source_job_ids(spec_json: str) -> set[str]:
    spec = orjson.loads(spec_json)
    policy = spec.get("policy")
    candidates = spec.get("start_from"), policy.get("job") if isinstance(policy, dict) else None
    return {candidate for candidate in candidates if isinstance(candidate, str)}
