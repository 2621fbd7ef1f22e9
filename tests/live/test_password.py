"""The database's password is rotated under replicas that read their URL from a file."""

from urllib.parse import urlsplit

from tests.live.faults import says
from tests.live.objects import policy
from tests.live.test_faults_database import execute, name_of
from tests.notify.receivers import hooks_server

TOKEN = {"Authorization": "Bearer token"}


async def test_a_rotated_password_needs_no_restart(cluster, drainlog, postgres, tmp_path):
    def mount(password):
        (tmp_path / "url").write_text(f"postgresql://rotated:{password}@{address}/{database}\n")

    async def refused():
        return "password authentication failed" in (await standby.get("/readyz", headers=TOKEN))[1]

    database, address = name_of(drainlog.database_url), urlsplit(drainlog.database_url).netloc.partition("@")[2]
    await execute(postgres.url(), "CREATE ROLE rotated LOGIN PASSWORD 'first-secret'")
    await execute(postgres.url(), f"ALTER DATABASE {database} OWNER TO rotated")
    mount("first-secret")
    drainlog.env["DRAINLOG_DATABASE_URL"] = f"file:{tmp_path}/url"
    async with hooks_server() as hooks:
        leader = await drainlog.serve()
        env = {"DRAINLOG_SLACK_URL": hooks.slack_url, "DRAINLOG_TOKEN": "token"}
        standby = await drainlog.serve(policy(paused=True), until="standing by", env=env)
        assert (await standby.get("/api/v1/status", headers=TOKEN))[0] == 200

        # The standby wins the lock in its old session, and the kubelet has yet to update the file.
        await execute(postgres.url(), "ALTER ROLE rotated PASSWORD 'second-secret'")
        assert await leader.stop() == 0
        await cluster.wait_for(refused, 60)
        status, public = await standby.get("/readyz")
        assert (status, [word for word in ("rotated", address, database) if word in public]) == (503, [])
        assert (await standby.get("/api/v1/status", headers=TOKEN))[0] == 503

        mount("second-secret")
        await says(standby, "leading", ready=1, leader=1)
        assert (await standby.get("/api/v1/status", headers=TOKEN))[0] == 200
        await drainlog.rows("SELECT FROM notifications")  # which the notifier's own connection writes
    assert sum(line["event"] == "console started" for line in standby.logs()) == 1
    assert "-secret" not in standby.log_file.read_text()
