"""The status page, in Chromium."""

import json
import shlex
import socket

import pytest

from harness.admin import Admin
from harness.browser import Browser
from harness.client import DeclaredError, alter_call
from harness.cluster import without_zookeeper
from harness.support import Address, wait_until
from harness.tables import iceberg_table, new_pointer
from harness.wire import I64

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>\"'&amp;"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("browser")) as chromium:
        yield chromium


def wait_for_text(browser, section, text):
    browser.wait_for(f"document.getElementById('{section}').innerText.includes({json.dumps(text)})")


def lock(client, database, name, user, host, agent):
    return client.call(
        "lock", {1: {1: [{1: 3, 2: 2, 3: database, 4: name, 6: 5}], 3: user, 4: host, 5: agent}}
    )


def test_the_page_follows_an_incident_live(browser, start_guard, metastore, connect, direct, tmp_path):
    """It leaves status.png in its folder, which is the picture of the README."""
    admin = Admin()
    guard = start_guard(metastore.address, *admin.flags)
    browser.resize(1280, 1250)
    browser.open(admin.url)
    wait_for_text(browser, "findings", "None since the guard started.")
    direct.create_database("shop")
    flink = connect(guard, user="flink", source="127.0.1.21")
    hook = connect(guard, user="maintenance", source="127.0.2.7")
    spark = connect(guard, user="spark", source="127.0.3.40")

    def commit(client, table, version):
        return client.commit(table, new_pointer(version, f"s3://lake/shop/{table.name}/metadata"))

    customers = spark.create_table(iceberg_table("shop", "customers", new_pointer(311)))
    commit(flink, customers, 312)
    with pytest.raises(DeclaredError):
        commit(spark, customers, 312)
    orders = flink.create_table(iceberg_table("shop", "orders", new_pointer(76939)))
    for version in (76940, 76941):
        copy = hook.read(orders)
        orders = commit(flink, flink.stored(orders), version)
        hook.alter(copy.touched())
    held = lock(flink, "shop", "orders", "flink", "taskmanager-3", "Iceberg-cdc-orders")

    with metastore.listener.hold_next_read("shop", "orders") as gate:
        hook.send("get_table", {1: "shop", 2: "orders"})
        gate.wait()
        flink.send(*alter_call(orders.committed()))
        wait_until(
            lambda: ["in the fence" in row for row in browser.texts("#calls tbody tr")] == [False, True],
            "the page to show both calls",
        )
        browser.screenshot(tmp_path / "status.png")
        assert "in the server" in browser.texts("#calls tbody tr")[0]
    flink.result()

    assert ["stale-pointer" in row for row in browser.texts("#findings tbody tr")] == [True, True, False]
    assert browser.texts("#offenders tbody td")[:2] == ["127.0.2.7maintenance", "2"]
    assert "taskmanager-3" in browser.texts("#locks tbody tr")[0]
    assert orders.pointer.rsplit("/", 1)[1] in browser.texts("#tables code")
    assert browser.problems == []
    assert all(url.startswith((admin.url, "data:")) for url in browser.requests)

    flink.call("unlock", {1: {1: I64(held[1])}})
    browser.evaluate("filter.value = 'CUSTOMERS'; filter.dispatchEvent(new Event('input'))")
    assert len(browser.texts("#findings tbody tr")) == 1
    guard.stop()
    wait_for_text(browser, "warnings", "The guard does not answer.")


def test_a_damaged_table_stays_at_the_top_through_traffic_and_a_restart(
    browser, start_guard, scripted, connect
):
    guard = start_guard(scripted.address, "--mode=shadow", admin=True)
    client = connect(guard)
    copy = client.read(client.create_table(iceberg_table("db", MARKUP)))
    lost = client.commit(copy)
    client.commit(client.read(scripted.put(copy)))
    for number in range(101):
        client.call("create_table", {1: iceberg_table("db", f"other{number}")})
    guard.wait_for_record(table="other100")
    assert f"db.{MARKUP}" not in [row["table"] for row in guard.admin.status()["tables"]]
    client.close()
    guard.stop()
    guard.start()

    guard.admin.wait_for("damaged_tables", 1)
    browser.open(guard.admin.url)
    wait_for_text(browser, "damaged", MARKUP)
    assert browser.evaluate("document.querySelector('main > section').id") == "damaged"
    recover, accept = map(shlex.split, browser.texts("#damaged code"))
    assert recover == ["hms-guard-storage", "recover", f"db.`{MARKUP}`", "--from", lost.pointer]
    assert accept == ["hms-guard", "repair", f"db.`{MARKUP}`", "--through", str(guard.address), "--accept"]
    assert browser.problems == []


def test_hostile_names_stay_text(browser, start_guard, scripted, connect):
    admin = Admin()
    guard = start_guard(scripted.address, *admin.flags)
    scripted.on("lock", {0: {1: I64(7), 2: 1}})
    client = connect(guard, user=MARKUP)
    names = [MARKUP, "evil\u202egnp.exe\x1b[2J", "w" * 3000]
    for name in names:
        table = client.create_table(iceberg_table("db", name, f"javascript:{name}"))
        client.commit(table, f"javascript:{name}!")
        client.alter(table.touched())
        lock(client, "db", name, name, b"\xff\0\xfe", MARKUP)

    with scripted.hold("get_table") as hold:
        client.send("get_table", {1: "db", 2: MARKUP})
        hold.wait()
        wait_until(lambda: admin.status()["calls"], "the call to be listed")
        browser.open(admin.url)
        for section in ("findings", "offenders", "calls", "locks", "tables", "busiest-tables"):
            wait_for_text(browser, section, MARKUP)

    text = browser.visible_text()
    assert "\\x1b" in text and not {"\u202e", "\x1b", "\0"} & set(text)
    assert browser.evaluate("document.querySelectorAll('main :is(img, script, a)').length") == 0
    assert browser.problems == []
    for width in (1280, 400):
        browser.resize(width, 900)
        assert browser.evaluate("document.documentElement.scrollWidth") <= width


def test_the_page_warns_of_a_cluster_without_zookeeper(browser, start_guard, scripted, tmp_path):
    admin = Admin()
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        start_guard(
            scripted.address, *admin.flags, *without_zookeeper(tmp_path, Address(*refusing.getsockname()))
        )
        browser.open(admin.url)

        wait_for_text(browser, "warnings", "The cluster has no leader.")
        wait_for_text(browser, "cluster", "ZooKeeper cannot be reached.")
        assert admin.metrics()['cluster_role{role="leaderless"}'] == 1
        assert admin.request("/readyz")[0] == 200
