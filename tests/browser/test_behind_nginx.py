import os
import re
import shutil
from pathlib import Path

from playwright.sync_api import expect

from dashboard.demo.processes import Child, free_port, is_listening
from tests.support.program import Program
from tests.support.streams import owners, strand
from tests.support.tls import write_certificates

EXAMPLE = Path(__file__).parents[2] / "deploy/nginx.conf"


def start_nginx(folder, port, upstream):
    """The example from deploy/, with only its ports and certificates changed."""
    _, cert, key = write_certificates(folder)
    site = (
        EXAMPLE.read_text()
        .replace("listen 443", f"listen 127.0.0.1:{port}")
        .replace(":8080", f":{upstream}")
    )
    site = site.replace("/etc/ssl/ops.example.pem", str(cert)).replace(
        "/etc/ssl/ops.example.key", str(key)
    )
    paths = "".join(
        f"{n}_temp_path {folder};" for n in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    main = f"daemon off; master_process off; pid {folder}/pid; events {{}}"
    main += f" http {{ access_log off; {paths} {site} }}"
    (folder / "nginx.conf").write_text(main)
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    nginx = Child([program, "-e", "stderr", "-c", str(folder / "nginx.conf")], folder / "nginx.log")
    nginx.wait_until(lambda: is_listening(port))
    return nginx


def test_login_and_a_rescue_under_a_prefix_with_tls(client, redis_server, tmp_path, page, request):
    strand(client, 3)
    port = free_port()
    public = f"https://localhost:{port}/queues"
    arguments = ("serve", redis_server.url, "--public-url", public, "--interval", "0.3")
    with Program(
        tmp_path / "data", *arguments, env={"QUEUEDECK_PASSWORD": "correct horse"}
    ) as program:
        request.addfinalizer(start_nginx(tmp_path, port, program.port).kill)
        page.goto(public)
        page.get_by_label("Password").fill("correct horse")
        page.keyboard.press("Enter")
        page.get_by_role("link", name="orders", exact=True).click()
        expect(page.locator(".plot canvas")).to_be_visible()
        page.get_by_role("button", name="Rescue 3…").click()
        page.get_by_role("button", name="Requeue 3", exact=True).click()
        expect(page.locator("#job .step")).to_contain_text(re.compile(r"done\s.*admin", re.S))
        assert owners(client) == {}
        assert page.errors == []
        page.context.clear_cookies()
        expect(page.locator("h1")).to_have_text("Log in")
        assert page.url.startswith(f"{public}/login?next=/queues/q/")
        page.errors.clear()  # the 401 that ended the session
