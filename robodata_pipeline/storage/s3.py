"""Makes requests to S3 through s3fs, and explains their failures."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline.storage.bucket import AGAIN, PASSING_STATUSES, ObjectStore
from robodata_pipeline.storage.retrying import PassingFailure, note_wait

_CHECKSUMS = (
    "Some servers lack the checksums that AWS's libraries send. Set "
    f"AWS_REQUEST_CHECKSUM_CALCULATION=when_required, {AGAIN}"
)
# The first pattern that is found in an answer's status and code, as in "403 ExpiredToken", applies.
_REMEDIES = {
    "^507|Full|Quota": f"The server or the bucket is full. Free some space, {AGAIN}",
    "^501|NotImplemented|SHA256Mismatch|Digest|MissingContentLength": _CHECKSUMS,
    "Token": f"The session's credentials are out of date. Renew them, {AGAIN}",
    "Skewed": f"This machine's clock is wrong. Set it, {AGAIN}",
    "InvalidObjectState": f"The object is archived. Restore it, {AGAIN}",
    "^30|Location|HeaderMalformed": f"Set AWS_DEFAULT_REGION to the bucket's region, {AGAIN}",
    "^40[13]": "Access is denied. Check the credentials and their rights.",
    "^429|SlowDown": f"The server limits the rate of requests. Use fewer `workers`, {AGAIN}",
    "^5": f"The server failed. If it is yours, check its log and its free space, {AGAIN}",
    "": f"Look that code up in the server's manual, check AWS_ENDPOINT_URL, {AGAIN}",
}


@dataclass(frozen=True)
class S3(ObjectStore):
    """Amazon S3 or a server like it, with the standard AWS settings for access.

    botocore's own retries are not enough: it never repeats a download that broke off, and parallel
    requests soon use up its budget of retries.
    """

    scheme, extra, endpoint_variable, metadata_option = "s3", "s3", "AWS_ENDPOINT_URL", "Metadata"

    def call(self, place: str, method: str, *arguments: Any, **options: Any) -> Any:
        import aiohttp
        import s3fs
        from botocore.exceptions import BotoCoreError, ClientError
        from botocore.parsers import ResponseParserError

        failures = BotoCoreError, ClientError, ResponseParserError, aiohttp.ClientError
        try:
            # fsspec keeps one of these for each process and thread.
            client = s3fs.S3FileSystem(use_listings_cache=False)
            client.retries = 2  # s3fs makes each of botocore's attempts this many times
            client.s3.meta.events.register("request-created.s3", _note_repeat, unique_id=__name__)
            return getattr(client, method)(*arguments, **options)
        except (*failures, OSError, ValueError) as error:
            failure = _explained(error, place)
        # Raised out here, so that it is not chained to an error that can quote keys or signed URLs.
        raise failure

    def modified(self, info: Mapping[str, Any]) -> float:
        return float(info["LastModified"].timestamp())

    def mark(self, info: Mapping[str, Any]) -> str:
        return f"{info.get('ETag')} {info['LastModified']}"

    def tags(self, info: Mapping[str, Any]) -> list[str]:
        return [info["ETag"].strip('"')]

    def metadata(self, place: str, key: str) -> Mapping[str, str]:
        return dict(self.ask(place, "metadata", key))


def _note_repeat(request: Any, **_: Any) -> None:
    """Logs that botocore is retrying an S3 request, which takes minutes if the server is silent."""
    if request.context.get("retries", {}).get("attempt", 1) > 1:
        note_wait("a request to S3 failed or timed out. Trying again.")


def _explained(error: Exception, place: str) -> Exception:
    """Turns an error of the S3 libraries into ours, with a cause and a remedy but no secret."""
    import aiohttp
    from botocore import exceptions, parsers

    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(2, "No such object", place)
    no_credentials = (
        exceptions.NoCredentialsError,
        exceptions.PartialCredentialsError,
        exceptions.ProfileNotFound,
    )
    if isinstance(error, no_credentials):
        return RobodataError(
            f"there are no credentials for {place}. Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
        )
    broken_off = (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.IncompleteReadError,
        parsers.ResponseParserError,
        aiohttp.ClientError,
        ConnectionError,
        TimeoutError,
    )
    may_pass = isinstance(error, broken_off) and not isinstance(error, exceptions.SSLError)
    answer = error.__cause__ or error  # s3fs raises the server's answers as OSError
    if isinstance(answer, exceptions.ClientError):
        code = _code_of(answer.response)
        cause = f"S3 answered {code} for {place}"
        remedy = next(text for pattern, text in _REMEDIES.items() if re.search(pattern, code))
        may_pass |= code.startswith(PASSING_STATUSES)
    else:
        cause = f"cannot reach {place} ({type(error).__name__})"
        remedy = f"Check the network and AWS_ENDPOINT_URL, {AGAIN}"
    if may_pass and not _user_chose_retries():
        return PassingFailure(cause, remedy)
    return RobodataError(f"{cause}. {remedy}")


def _code_of(response: Mapping[str, Any]) -> str:
    """Returns an S3 error's HTTP status and code, without its message, which can quote a secret."""
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", "")
    code = str(response.get("Error", {}).get("Code") or "")
    return f"{status} {code}" if re.fullmatch(r"[A-Za-z][\w.]{0,63}", code) else str(status)


def _user_chose_retries() -> bool:
    from botocore.session import Session

    profile = Session().get_scoped_config()
    settings = ("max_attempts", "retry_mode")
    return any(name in profile or f"AWS_{name.upper()}" in os.environ for name in settings)
