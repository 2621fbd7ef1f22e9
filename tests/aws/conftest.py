import pytest
import trustme

from tests.aws.fake import fake_aws


@pytest.fixture(scope="session")
def one_certificate(tmp_path_factory):
    """The SDK reads its CAs for every client, even over plain HTTP, and the usual ones take most of a test's time."""
    path = tmp_path_factory.mktemp("aws") / "ca.pem"
    trustme.CA().cert_pem.write_to_path(str(path))
    return path


@pytest.fixture
async def aws(monkeypatch, one_certificate):
    """The fake, with the empty group `web`. The SDK is pointed at it."""
    async with fake_aws() as aws:
        aws.add_group()
        monkeypatch.setenv("AWS_ENDPOINT_URL", aws.url)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(one_certificate))
        yield aws
