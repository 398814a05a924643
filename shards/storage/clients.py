"""Making an obstore client for a URL: its endpoint, its credentials and its time limits."""

import configparser
import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from shardfeed.shards.errors import ShardfeedError

SCHEMES = {"s3": "aws", "gs": "google", "az": "azure", "http": "web", "https": "web", "hf": "web"}

# The names that boto3 and fsspec users will reach for.
_ALIASES = {"anon": "skip_signature", "key": "access_key_id", "secret": "secret_access_key", "region_name": "region"}
_ALIASES |= {"endpoint_url": "endpoint", "profile_name": "profile"}

# Parts of the names of options and environment variables that hold credentials or lead to them.
_CREDENTIALS = ["key", "token", "credential_", "container_cred", "application_cred", "service_account", "client_id"]
_CREDENTIALS += ["sas", "use_emulator", "azure_cli"]


def normalised(options: Mapping[str, Any], provider: str) -> dict[str, Any]:
    names = (str(name).lower().removeprefix(f"{provider}_") for name in options)
    return {_ALIASES.get(n, n): value for n, value in zip(names, options.values(), strict=True) if value is not None}


def names_credentials(provider: str, options: Mapping[str, Any]) -> bool:
    """Whether the user has said how to sign requests, or not to. If not, only the machine's own role could."""
    prefix = f"{provider}_".upper()
    names = [*options, *(name.lower() for name, value in os.environ.items() if name.startswith(prefix) and value)]
    if provider == "web" or any(part in name for name in names for part in (*_CREDENTIALS, "skip_signature")):
        return True
    if provider == "google":
        return Path("~/.config/gcloud/application_default_credentials.json").expanduser().exists()
    return provider == "aws" and _profile(options) is not None


def make_client(url: str, options: Mapping[str, Any], silence: float, root: str = "/") -> Any:
    """A client for the URL's bucket, or a web server's `root`. It makes one attempt, which `silence` seconds end."""
    import obstore.store

    parts, config = urlsplit(url), dict(options)
    # The second limit ends a transfer that trickles for ever.
    limits = {"connect_timeout": silence, "read_timeout": silence, "timeout": max(60 * silence, 60)}
    client = {name: timedelta(seconds=seconds) for name, seconds in limits.items()} | {"allow_http": True}
    settings = {"client_options": client | config.pop("client_options", {}), "retry_config": {"max_retries": 0}}
    if provider := config.pop("credential_provider", None):
        settings["credential_provider"] = provider
    if parts.scheme == "s3":
        _complete_for_aws(config, settings)
    stores: Any = obstore.store
    try:
        if SCHEMES[parts.scheme] == "web":
            return stores.HTTPStore.from_url(parts._replace(path=root).geturl(), **settings)
        kind = {"s3": stores.S3Store, "gs": stores.GCSStore, "az": stores.AzureStore}[parts.scheme]
        return kind(parts.netloc, config=config, **settings)
    except Exception as error:
        reason = str(error).partition("\n")[0]
        for value in (*config.values(), *os.environ.values(), parts.password, parts.query):
            reason = reason.replace(value, "***") if isinstance(value, str) and len(value) > 5 else reason
        raise ShardfeedError(
            f"The storage settings for {parts.scheme}:// are not usable: {reason}. "
            "docs/object-storage.md lists the options and environment variables."
        ) from None


def _complete_for_aws(config: dict[str, Any], settings: dict[str, Any]) -> None:
    profile = _profile(config)
    config.pop("profile", None)
    if "endpoint" in config:
        config["aws_endpoint_url_s3"] = config["endpoint"]  # which, if the environment set it, would win
    if "access_key_id" in config and "session_token" not in config and os.environ.get("AWS_SESSION_TOKEN"):
        # obstore would add the environment's token, which belongs to other keys.
        keys = {name: config.get(name) for name in ("access_key_id", "secret_access_key")}
        settings["credential_provider"] = lambda: keys | {"token": None, "expires_at": None}
    elif profile is not None and not config.get("skip_signature") and "credential_provider" not in settings:
        settings["credential_provider"] = _from_profile(profile, config)


def _profile(options: Mapping[str, Any]) -> str | None:
    """The AWS profile to use, in boto3's order of precedence."""
    if "profile" in options:
        return str(options["profile"])
    if "access_key_id" in options or os.environ.get("AWS_ACCESS_KEY_ID"):
        return None
    if os.environ.get("AWS_PROFILE"):
        return os.environ["AWS_PROFILE"]
    files = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
    settings = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error, UnicodeError):  # what was read up to there still counts
        settings.read(os.path.expanduser(os.environ.get(variable, usual)) for variable, usual in files.items())
    names = settings.options("default") if settings.has_section("default") else []
    signs = ("aws_access_key_id", "sso_", "role_arn", "credential_process")
    return "default" if any(name.startswith(signs) for name in names) else None


def _from_profile(profile: str, config: dict[str, Any]) -> Any:
    try:
        import boto3
        from obstore.auth.boto3 import Boto3CredentialProvider
    except ImportError:
        raise ShardfeedError(
            f"Reading the AWS profile {profile!r} needs boto3. Install shardfeed with the extra [aws], or set "
            'AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. For a public bucket, pass storage_options={"anon": True}.'
        ) from None
    try:
        session = boto3.Session(profile_name=profile)
        # botocore renews temporary keys a quarter of an hour before they end, so asking this often is enough.
        provider = Boto3CredentialProvider(session, ttl=timedelta(minutes=10))
        provider()
        endpoint = session.client("s3").meta.endpoint_url
    except Exception as error:
        raise ShardfeedError(
            f"The AWS profile {profile!r} gives no credentials ({type(error).__name__}). Check it with "
            "`aws sts get-caller-identity`, and log in again if it uses SSO."
        ) from None
    if session.region_name:
        config.setdefault("region", session.region_name)
    if ".amazonaws." not in endpoint:
        config.setdefault("endpoint", endpoint)
    return provider
