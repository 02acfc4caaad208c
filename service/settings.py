"""The service's settings, each read from a VALUEGRID_* environment variable."""

from pathlib import Path
from typing import Annotated, Literal, Self

import platformdirs
from pydantic import (
    AfterValidator,
    BeforeValidator,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from service.core.limits import Limits

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")


def _split_list(value: object) -> object:
    """Split a string `value` at commas and whitespace."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _strip_api_key(key: SecretStr) -> SecretStr:
    if not (text := key.get_secret_value().strip()):
        raise ValueError("the API key must not be blank")
    return SecretStr(text)


ApiKey = Annotated[SecretStr, AfterValidator(_strip_api_key)]
StringList = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_list)]


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(
        env_prefix="VALUEGRID_", env_ignore_empty=True, hide_input_in_errors=True
    )

    database_url: SecretStr = SecretStr(
        f"sqlite:///{platformdirs.user_data_path('valuegrid') / 'valuegrid.db'}"
    )
    api_key: ApiKey | None = None
    read_only_api_key: ApiKey | None = None
    allowed_hosts: StringList = LOOPBACK_NAMES
    extra_environments: StringList = ()
    api_processes: PositiveInt = 2
    max_waiting_clients: PositiveInt = 250
    lease_seconds: PositiveFloat = 10
    checkpoint_seconds: PositiveFloat = 20
    max_attempts: PositiveInt = 4
    health_file: Path | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        if self.read_only_api_key and self.api_key in (None, self.read_only_api_key):
            raise ValueError("VALUEGRID_READ_ONLY_API_KEY requires a different VALUEGRID_API_KEY")
        return self
