"""Making an obstore client for a URL: its endpoint, its credentials and its time limits."""

import configparser
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from shardfeed.shards.arguments import plain
from shardfeed.shards.errors import ShardfeedError

SCHEMES = {"s3": "aws", "gs": "google", "az": "azure", "http": "web", "https": "web", "hf": "web"}

# The names that boto3 and fsspec users will reach for.
_ALIASES = {"anon": "skip_signature", "key": "access_key_id", "secret": "secret_access_key", "region_name": "region"}
_ALIASES |= {"endpoint_url": "endpoint", "profile_name": "profile"}

_OUR_NAMES = ("access_key_id", "secret_access_key", "session_token", "endpoint", "region", "profile", "skip_signature")

# The options that hold credentials or lead to them. With the provider's name in front, they are environment variables.
_CREDENTIALS = {
    "aws": "access_key_id|(web_identity_token_file|container_credentials_(relative|full)_uri)",
    "google": "service_account.*|application_credentials|bearer_token",
    "azure": "(storage_)?((account|access|master|sas)_key|(sas_)?token|client_id|use_emulator|connection_string)"
    "|use_azure_cli|federated_token_file|bearer_token|(msi|identity)_endpoint",
}


class NoCredentialsError(ShardfeedError):
    """A profile gives none at present."""


def normalised(options: Mapping[str, Any], provider: str) -> dict[str, Any]:
    """Under one name each. What we do not know keeps its name, for obstore to take or refuse."""
    result = {}
    for name, value in options.items():
        short = (name := str(name).lower()).removeprefix(f"{provider}_")
        if value is not None:
            result[_ALIASES.get(short, short if short in _OUR_NAMES else name)] = plain(value)
    return result


def names_credentials(provider: str, options: Mapping[str, Any]) -> bool:
    """Whether the user has said how to sign requests, or not to. If not, only the machine's own role could."""
    if provider == "web" or "credential_provider" in options or "skip_signature" in options:
        return True
    variables = [name.lower() for name, value in os.environ.items() if name.startswith(provider.upper()) and value]
    known = f"({provider}_)?({_CREDENTIALS[provider]}|skip_signature)"
    if any(re.fullmatch(known, name) for name in (*options, *variables)):
        return True
    if provider == "google":
        return Path("~/.config/gcloud/application_default_credentials.json").expanduser().exists()
    return provider == "aws" and _profile(options) is not None


def can_renew(provider: str, options: Mapping[str, Any]) -> bool:
    """Whether a new client may find other credentials than the last: not so with fixed keys."""
    fixed = "access_key_id" in options or (os.environ.get("AWS_ACCESS_KEY_ID") and "profile" not in options)
    return "credential_provider" in options or (provider != "web" and not (provider == "aws" and fixed))


def make_client(url: str, options: Mapping[str, Any], silence: float, longest: float) -> Any:
    """A client for the URL's bucket. It makes one attempt, which ends after `silence`, or `longest` seconds in all."""
    import obstore.store

    parts, config = urlsplit(url), dict(options)
    limits = {"connect_timeout": silence, "read_timeout": silence, "timeout": longest}
    client: dict[str, Any] = {name: timedelta(seconds=seconds) for name, seconds in limits.items()}
    client["allow_http"] = True
    if headers := config.pop("headers", None):
        client["default_headers"] = dict(headers)
    settings = {"client_options": client | config.pop("client_options", {}), "retry_config": {"max_retries": 0}}
    if provider := config.pop("credential_provider", None):
        settings["credential_provider"] = provider
    if parts.scheme == "s3":
        _complete_for_aws(config, settings)
    elif parts.scheme == "az":
        _complete_for_azure(config)
    stores: Any = obstore.store
    try:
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


def _complete_for_azure(config: dict[str, Any]) -> None:
    """obstore does not know the connection strings that Azure's own tools take."""
    given = [config.pop(name) for name in list(config) if name.endswith("connection_string")]
    if not given and not any(re.search("key|token|account_name", name) for name in config):
        given = [os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "")]
    found = {
        name.strip().lower(): value for name, _, value in (part.partition("=") for part in "".join(given).split(";"))
    }
    if "endpointsuffix" in found and "accountname" in found:
        found.setdefault("blobendpoint", f"https://{found['accountname']}.blob.{found['endpointsuffix']}")
    names = {"accountname": "account_name", "accountkey": "account_key", "sharedaccesssignature": "sas_token"}
    for theirs, ours in (names | {"blobendpoint": "endpoint"}).items():
        if theirs in found:
            config.setdefault(ours, found[theirs])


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
        raise NoCredentialsError(
            f"The AWS profile {profile!r} gives no credentials ({type(error).__name__}). Check it with "
            "`aws sts get-caller-identity`, and log in again if it uses SSO."
        ) from None
    if region := os.environ.get("AWS_REGION") or session.region_name:  # boto3 itself reads only AWS_DEFAULT_REGION
        config.setdefault("region", region)
    if ".amazonaws." not in endpoint:
        config.setdefault("endpoint", endpoint)
    return lambda: provider()  # without its `config`, which holds the profile's region
