"""Makes requests to Google Cloud Storage through gcsfs, and explains their failures."""

import base64
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.storage.bucket import AGAIN, PASSING_STATUSES, ObjectStore
from robodata_pipeline.storage.retrying import PassingFailure

_LOG_IN = (
    "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS, or on a "
    "Google Cloud machine FSSPEC_GCS_TOKEN=cloud. For a public bucket, FSSPEC_GCS_TOKEN=anon "
    "leaves out credentials that have expired."
)

# gcsfs logs a traceback for each refusal, which Python prints if the logger has no handler.
logging.getLogger("gcsfs").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Gcs(ObjectStore):
    """Google Cloud Storage, with Google's application default credentials or else with none."""

    scheme, extra, endpoint_variable = "gs", "gcs", "STORAGE_EMULATOR_HOST"
    metadata_option = "metadata"

    def call(self, place: str, method: str, *arguments: Any, **options: Any) -> Any:
        import aiohttp
        from fsspec.config import apply_config

        # Not `gcsfs.GCSFileSystem`, which first asks a gRPC service what kind of bucket it is.
        from gcsfs.core import GCSFileSystem
        from gcsfs.retry import ChecksumError, HttpError, NonRetryableError
        from google.auth.exceptions import GoogleAuthError

        failures = HttpError, ChecksumError, NonRetryableError, GoogleAuthError, aiohttp.ClientError
        try:
            token = apply_config(GCSFileSystem, {}).get("token") or _usual_token()
            # fsspec keeps one of these for each process and thread.
            client = GCSFileSystem(token=token, consistency="md5", use_listings_cache=False)
            return getattr(client, method)(*arguments, **options)
        except (*failures, OSError, ValueError) as error:
            failure = _explained(error, place)
        # Raised out here, so that it is not chained to an error that can quote a token.
        raise failure

    def modified(self, info: Mapping[str, Any]) -> float:
        return float(info["mtime"].timestamp())

    def mark(self, info: Mapping[str, Any]) -> str:
        return str(info["generation"])

    def tags(self, info: Mapping[str, Any]) -> list[str]:
        # An object that was composed of parts has no MD5, and listings omit an encrypted one's.
        md5 = [base64.b64decode(info["md5Hash"]).hex()] if info.get("md5Hash") else []
        return [*md5, str(info["generation"])]

    def metadata(self, place: str, key: str) -> Mapping[str, str]:
        return dict(self.ask(place, "info", key).get("metadata") or {})


def _usual_token() -> str:
    """Tells gcsfs to use the user's file of Google credentials if there is one, or else none.

    Left to itself it goes on to ask for Google's metadata server, which takes long to fail
    anywhere else, in every worker process.
    """
    if os.environ.get(Gcs.endpoint_variable):
        return "anon"
    gcloud = Path(os.environ.get("CLOUDSDK_CONFIG") or Path.home() / ".config/gcloud")
    has_login = (gcloud / "application_default_credentials.json").is_file()
    has_file = has_login or os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    return "google_default" if has_file else "anon"


def _explained(error: Exception, place: str) -> Exception:
    """Turns an error of gcsfs into ours, with a cause and a remedy but no secret."""
    from gcsfs.retry import HttpError, NonRetryableError
    from google.auth.exceptions import GoogleAuthError, TransportError

    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(2, "No such object", place)
    is_of_login = isinstance(error, GoogleAuthError | NonRetryableError)
    if is_of_login and not isinstance(error, TransportError):
        return RobodataError(f"the Google credentials for {place} cannot be used. {_LOG_IN}")
    # gcsfs tells these answers only by the kind and the words of its error.
    if isinstance(error, HttpError):
        status = str(error.code)
    elif isinstance(error, ValueError):
        status = "400"
    elif str(error).startswith("Forbidden"):
        status = "403"
    else:
        cause = f"cannot reach {place} ({type(error).__name__})"
        return PassingFailure(cause, f"Check the network, {AGAIN}")
    cause = f"Google Cloud Storage answered {status} for {place}"
    if status in PASSING_STATUSES:
        return PassingFailure(cause, f"Wait a while, {AGAIN}")
    if status in ("401", "403"):
        return RobodataError(f"{cause}. Access is denied. {_LOG_IN}")
    if "requester pays" in str(error):
        return RobodataError(f"{cause}. Set FSSPEC_GCS_REQUESTER_PAYS to the project that pays.")
    return RobodataError(f"{cause}. Check the URL, {AGAIN}")
