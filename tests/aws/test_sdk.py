"""Setting the SDK up, and keeping secrets out of its errors."""

import json
import os
import subprocess
import sys
from functools import cache
from urllib.parse import urlsplit

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from drainlog.model.inputs import Result
from drainlog.providers.aws import sdk
from tests.aws.driver import check
from tests.aws.fake import Fault

READ = "DescribeAutoScalingInstances"
INSTANCE = "aws:///eu-west-1a/i-0abc"
SECRET = "dummy-session-token"


@pytest.fixture
def no_keys(monkeypatch):
    """Takes the dummy credentials away. The metadata service stays off, and the endpoint on loopback."""
    monkeypatch.setattr(sdk, "_load", cache(sdk._load.__wrapped__))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name)
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
    assert urlsplit(os.environ["AWS_ENDPOINT_URL"]).hostname == "127.0.0.1"


async def failure():
    outcome = await check(INSTANCE)
    assert outcome.result is Result.ERROR and SECRET not in outcome.message
    return f"{outcome.cause}: {outcome.message}"


def test_the_sdk_is_not_imported_until_it_is_used():
    script = "import sys, drainlog.providers; sys.exit('botocore' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


async def test_a_missing_extra_is_named(no_keys, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiobotocore.config", None)
    assert (await failure()).startswith("provider-access: the AWS SDK is not installed")


async def test_missing_credentials_are_named_and_found_once_they_come(aws, no_keys, monkeypatch):
    assert (await failure()).startswith("provider-access: the AWS SDK found no credentials")
    assert aws.requests == []
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-key-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret-key")
    assert (await check(aws.add_instance().provider_id)).result is Result.OK


async def test_a_profile_that_is_set_as_the_error_says_is_used_after_a_restart(aws, no_keys, monkeypatch, tmp_path):
    assert "set AWS_PROFILE" in await failure()
    (tmp_path / "credentials").write_text("[ops]\naws_access_key_id = dummy-id\naws_secret_access_key = dummy-key\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "ops")
    sdk._load.cache_clear()
    assert (await check(aws.add_instance().provider_id)).result is Result.OK


async def test_an_unknown_profile_is_named(no_keys, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "nobody")
    assert (await failure()).startswith("provider-access: the AWS SDK cannot be set up (ProfileNotFound)")


async def test_a_role_that_cannot_be_assumed_is_named_without_its_token(no_keys, monkeypatch, tmp_path, caplog):
    async def refuse(request):
        token = (await request.post())["WebIdentityToken"]
        error = f"<Error><Code>InvalidIdentityToken</Code><Message>{token}</Message></Error>"
        return web.Response(status=400, text=f"<ErrorResponse>{error}</ErrorResponse>")

    (tmp_path / "token").write_text(SECRET)
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::111122223333:role/drainlog")
    app = web.Application()
    app.router.add_post("/", refuse)
    async with TestServer(app, host="127.0.0.1") as sts:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{sts.port}")
        said = await failure()
    assert said.startswith("provider-access: AssumeRoleWithWebIdentity gave no credentials (InvalidIdentityToken)")
    assert SECRET not in caplog.text


async def test_what_a_failing_source_of_credentials_prints_is_not_logged(no_keys, monkeypatch, tmp_path, caplog):
    expired = {"Version": 1, "AccessKeyId": "dummy", "SecretAccessKey": "dummy", "Expiration": "2020-01-01T00:00:00Z"}
    (once := tmp_path / "once").write_text(json.dumps(expired))
    (script := tmp_path / "script").write_text(f"cat {once} && rm {once} && exit; echo {SECRET} >&2; exit 1")
    (tmp_path / "config").write_text(f"[default]\ncredential_process = sh {script}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    assert (await failure()).startswith("provider-access: the AWS SDK cannot be set up (CredentialRetrievalError)")
    assert not once.exists() and SECRET not in caplog.text


@pytest.mark.parametrize(
    ("answer", "start"),
    [
        (Fault("SignatureDoesNotMatch", f"x-amz-security-token:{SECRET}", 403), "provider-access: AWS does not accept"),
        (Fault("ExpiredToken", SECRET, 403), "provider-access: AWS does not accept the credentials (ExpiredToken)"),
        (Fault("Unheard", SECRET, 500), f": AWS answered autoscaling:{READ} in eu-west-1 with Unheard"),
        (web.HTTPForbidden(text=f"Blocked: {SECRET}"), f": the answer to autoscaling:{READ} in eu-west-1 cannot be"),
    ],
    ids=["signature", "expired", "unknown", "proxy"],
)
async def test_an_answer_that_quotes_the_request_is_not_repeated(aws, caplog, answer, start):
    aws.before[READ].append(answer)
    assert (await failure()).startswith(start)
    assert SECRET not in caplog.text


async def test_an_endpoint_that_is_down_is_named():
    assert await failure() == f": no answer to autoscaling:{READ} in eu-west-1 (EndpointConnectionError)."
