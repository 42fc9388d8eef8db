"""The HTTP session and the index client, against loopback servers: certificates, retries and failures."""

import os
import select
import socket
import ssl
import threading
import time

import pytest
import trustme

from gpudoctor.index import remote_wheel, session, settings
from gpudoctor.index.client import IndexClient, Source, Wheel
from gpudoctor.index.download import DownloadNetworkError, download_wheel
from gpudoctor.index.session import FetchError, HttpSession, NetworkError, NotFoundError
from gpudoctor.index.settings import Settings
from gpudoctor.model.events import AttemptError
from tests.support.wheels import make_wheel


@pytest.fixture(autouse=True)
def wheel(user, tmp_path, monkeypatch):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    return make_wheel(tmp_path / "served", "torch", "1.0")


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return authority


@pytest.fixture
def tls(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


def versions(server, **options):
    files = IndexClient(Settings(**options)).list_files(Source(server.url), "torch")
    return [str(file.version) for file in files]


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_the_systems_authorities_and_requests_variable_are_trusted(
    serve, tls, tmp_path, monkeypatch, variable
):
    """SSL_CERT_FILE moves OpenSSL's system store, which only truststore reads here."""
    server = serve(tls)
    with pytest.raises(NetworkError, match="certificate is not trusted"):
        versions(server)
    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    assert versions(server) == ["1.0"]


def test_the_systems_authorities_are_trusted_through_a_proxy(serve, tls, tmp_path, monkeypatch):
    index = serve(tls)
    proxy = serve()
    tunnels = []

    class Tunnel(proxy.RequestHandlerClass):
        def do_CONNECT(self):
            tunnels.append(self.path)
            self.answer(200)
            with socket.create_connection(index.server_address) as upstream:
                peers = {self.connection: upstream, upstream: self.connection}
                while True:
                    ready = select.select(peers, [], [])[0][0]
                    data = ready.recv(1 << 16)
                    if not data:
                        return
                    peers[ready].sendall(data)

    proxy.RequestHandlerClass = Tunnel
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert versions(index, proxy=proxy.url) == ["1.0"]
    assert tunnels == [index.url.removeprefix("https://")]


def test_a_client_certificate_is_presented(serve, tls, authority, tmp_path):
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    authority.issue_cert("client.test").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    server = serve(tls)
    cert = str(tmp_path / "ca.pem")
    with pytest.raises(NetworkError):
        versions(server, cert=cert)
    assert versions(server, cert=cert, client_cert=str(tmp_path / "client.pem")) == ["1.0"]


def test_a_trusted_hosts_exemption_does_not_follow_a_redirect(serve, tls):
    trusted = serve(tls)
    assert versions(trusted, trusted_hosts=(trusted.url,)) == ["1.0"]
    trusted.redirects["/"] = f"{serve(tls).url}/"
    with pytest.raises(NetworkError, match="certificate is not trusted"):
        versions(trusted, trusted_hosts=(trusted.url,))


def test_uv_is_told_to_use_the_systems_authorities_if_there_are_any(tmp_path, monkeypatch):
    store = tmp_path / "certs"
    store.mkdir()
    monkeypatch.setattr(settings, "_LINUX_CERTIFICATES", store)
    monkeypatch.setattr(settings, "user_environment", lambda: os.environ)
    assert settings.read_settings(None).uv == {}
    (store / "ca.crt").touch()
    assert settings.read_settings(None).uv == {"system-certs": True}
    monkeypatch.setenv("PIP_CERT", str(store / "ca.crt"))
    assert settings.read_settings(None).uv == {}


def test_server_errors_are_retried_and_then_differ_from_a_missing_package(serve):
    server = serve()
    server.troubles["torch"] = [503, 429]
    assert versions(server) == ["1.0"]

    server.troubles["torch"] = [502] * 4
    client = IndexClient(Settings())
    source = Source(server.url)
    with pytest.raises(NotFoundError):
        client.list_files(source, "absent")
    assert client.unreachable == {}
    with pytest.raises(NetworkError):
        client.list_files(source, "torch")
    assert client.unreachable == {source: "HTTP 502"}
    assert server.troubles["torch"] == [502]


@pytest.mark.parametrize(("retry_after", "pauses"), [("86400", [10, 10]), ("soon", [0.01, 0.02])])
def test_retry_after_cannot_cause_a_long_wait(serve, monkeypatch, retry_after, pauses):
    server = serve()

    class Busy(server.RequestHandlerClass):
        def do_GET(self):
            self.answer(503, headers={"Retry-After": retry_after})

    server.RequestHandlerClass = Busy
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    with pytest.raises(NetworkError, match="HTTP 503"):
        versions(server)
    assert slept == pauses


def test_a_server_that_never_answers_is_given_up(serve, monkeypatch):
    monkeypatch.setattr(session, "_TIMEOUTS_S", (5, 0.2))
    server = serve()
    server.troubles["torch"] = ["stalled"] * 9
    client = IndexClient(Settings())
    assert client.files(Source(server.url), "torch") == []
    assert client.unreachable == {Source(server.url): "it did not answer in time"}


@pytest.mark.parametrize(
    ("trouble", "expected"),
    [(503, DownloadNetworkError), ("dropped", DownloadNetworkError), (404, AttemptError)],
)
def test_a_failed_download_says_whether_the_network_is_to_blame(serve, tmp_path, trouble, expected):
    server = serve()
    client = IndexClient(Settings())
    (file,) = client.files(Source(server.url), "torch")
    server.troubles[".whl"] = [trouble] * 9
    chosen = Wheel(file, Source(server.url), None)
    with pytest.raises(AttemptError) as caught:
        download_wheel(chosen, tmp_path / "part", client, lambda *_: None, threading.Event())
    assert caught.type is expected


def test_a_remote_wheel_is_read_only_up_to_the_size_limit(serve, wheel, monkeypatch):
    url = f"{serve().url}/{wheel.name}"
    with remote_wheel.open_wheel(HttpSession(Settings()), url) as opened:
        assert b"Name: torch" in opened.read("torch-1.0.dist-info/METADATA")
    monkeypatch.setattr(remote_wheel, "_MAX_BYTES", 100)
    with pytest.raises(FetchError, match="more than"), remote_wheel.open_wheel(HttpSession(Settings()), url):
        pass
