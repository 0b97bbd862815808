"""The console in a real browser, on a real server, with mail through a real mail server."""

import os
import re
import shutil
import threading
from datetime import timedelta

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from helpers.cli import get_text_body, read_cli_table, run_cli
from helpers.console_scenario import TODAY
from helpers.smtp_server import HOST, start_smtp_server

PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 800}
# Filtered in the browser, since transferring axe's whole report takes longer than its checks.
FIND_VIOLATIONS_SCRIPT = """async () => (await axe.run({resultTypes: ["violations"]})).violations
    .filter(violation => ["serious", "critical"].includes(violation.impact))
    .map(violation => [violation.id, violation.nodes[0].html])"""


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        yield browser
        browser.close()


@pytest.fixture
def served_campus(campus):
    server = make_server(HOST, 0, campus.app, threaded=True)
    campus.url = f"http://{HOST}:{server.server_port}"
    campus.edit_file("eduwatch.toml", "https://eduwatch.example.edu", campus.url)
    thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
    thread.start()
    yield campus
    server.shutdown()
    thread.join()
    server.server_close()


@pytest.fixture
def page(browser, served_campus):
    """A page that must make no external request, send no Referer and violate no content policy."""
    page, requests, console_messages = browser.new_page(viewport=PHONE), [], []
    page.set_default_timeout(120_000)
    page.on("request", lambda request: requests.append((request.url, request.headers.get("referer"))))
    page.on("console", lambda message: console_messages.append(message.text))
    yield page
    page.close()
    assert [
        (url, referer)
        for url, referer in requests
        if referer or not url.startswith((served_campus.url, "data:"))
    ] == []
    assert [text for text in console_messages if "Content Security Policy" in text] == []


def focus_by_keyboard(page, target):
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"the keyboard never reached {target}")


def activate_by_keyboard(page, target):
    focus_by_keyboard(page, target)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def find_accessibility_errors(page):
    page.evaluate(AXE_SCRIPT)
    errors = page.evaluate(FIND_VIOLATIONS_SCRIPT)
    too_wide = page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")
    return [(page.title(), error) for error in errors + ["wider than the screen"] * too_wide]


def get_latest_digest(server):
    return [mail for mail in server.messages if mail["To"] == "counsellor1@example.edu"][-1]


def test_from_a_delivered_mail_to_an_answer_by_keyboard_on_a_phone(served_campus, page):
    with start_smtp_server() as server:
        served_campus.edit_file("eduwatch.toml", "\n[alerts]", f"\n{server.toml()}\n[alerts]")
        week_ago = read_cli_table(served_campus.directory, "runs", "list")[-1]["as_of"]
        run_cli(served_campus.directory, "run", "--as-of", week_ago)
        first = get_latest_digest(server)
        # The mail is opened as a mail program would show it.
        page.set_content(first.get_body(("html",)).get_content())
        activate_by_keyboard(page, page.get_by_role("link", name="Open", exact=True).first)
        assert re.fullmatch(rf"{served_campus.url}/students/\d+", page.url)
        student = page.locator("h1 .id").inner_text()
        assert student in get_text_body(first)

        activate_by_keyboard(page, page.get_by_role("button", name="Wrong"))
        activate_by_keyboard(page, page.get_by_role("button", name="Undo"))
        assert "dismissed" not in served_campus.get_states_by_origin(student).values()
        focus_by_keyboard(page, page.get_by_label("Note (optional)"))
        page.keyboard.type("Met after class")
        focus_by_keyboard(page, page.get_by_label("This alert was helpful"))
        page.keyboard.press("Space")
        activate_by_keyboard(page, page.get_by_role("button", name="Contacted"))
        expect(page.get_by_role("status")).to_contain_text("Contacted. Answered by counsellor1@example.edu.")
        expect(page.locator("blockquote")).to_have_text("Met after class")
        assert set(served_campus.get_states_by_origin(student).values()) == {"acknowledged"}

        run_cli(served_campus.directory, "run")
        second = get_latest_digest(server)
    assert second["Message-ID"] != first["Message-ID"]
    assert "Reminder" in get_text_body(second)
    # An answered student returns only for a new reason, and never as a reminder.
    assert re.findall(rf"\({student}\)(.*)", get_text_body(second).replace("\r", "")) in (
        [],
        [" · Getting worse"],
    )


def test_a_counsellor_searches_notes_follows_up_and_closes_by_keyboard(served_campus, page):
    page.goto(served_campus.create_sign_in_link("counsellor1"))
    name, student = (page.locator(f".rows .{part}").first.inner_text() for part in ("name", "id"))
    search_field, errors = page.get_by_label("Name or student id"), []
    search_field.fill("Nobody")
    activate_by_keyboard(page, page.get_by_role("button", name="Search"))
    expect(search_field).to_have_value("Nobody")
    search_field.fill(", ".join(reversed(name.split())))
    activate_by_keyboard(page, page.get_by_role("button", name="Search"))
    activate_by_keyboard(page, page.get_by_role("link", name=student))

    page.get_by_label("Note (optional)").fill("Left a message")
    activate_by_keyboard(page, page.get_by_role("button", name="Tried, no reply"))
    page.get_by_label("Follow up on").fill(str(TODAY - timedelta(days=1)))
    # Enter in the date field saves the date, and answers no alert.
    with page.expect_navigation():
        page.get_by_label("Follow up on").press("Enter")
    assert "acknowledged" not in served_campus.get_states_by_origin(student).values()
    errors += find_accessibility_errors(page)
    activate_by_keyboard(page, page.get_by_role("link", name="My students"))
    expect(page.locator(".due")).to_contain_text(
        re.compile(f"{student}.*Left a message.*Follow-up due", re.S)
    )
    errors += find_accessibility_errors(page)

    activate_by_keyboard(page, page.locator(".due a"))
    focus_by_keyboard(page, page.get_by_text("Close with a reason"))
    page.keyboard.press("Enter")
    errors += find_accessibility_errors(page)
    activate_by_keyboard(page, page.get_by_role("button", name="Support is in place"))
    expect(page.get_by_role("status")).to_contain_text("Closed: Support is in place")
    expect(page.get_by_role("button", name="Mark as done")).to_have_count(0)
    assert errors == []


def test_an_instructor_refers_a_student_by_keyboard_and_a_manager_downloads_the_overview(served_campus, page):
    page.goto(served_campus.create_sign_in_link("instructor1"))
    focus_by_keyboard(page, page.get_by_role("combobox"))
    page.keyboard.press("ArrowDown")
    focus_by_keyboard(page, page.get_by_label("Attendance"))
    page.keyboard.press("Space")
    focus_by_keyboard(page, page.get_by_label("What have you noticed?"))
    page.keyboard.type("Has stopped coming")
    activate_by_keyboard(page, page.get_by_role("button", name="Send"))
    expect(page.get_by_role("status")).to_contain_text("Your referral was received.")
    assert served_campus.get_states_by_origin(page.locator("li .id").inner_text())["referral"] == "open"
    assert find_accessibility_errors(page) == []

    page.goto(served_campus.create_sign_in_link("manager"))
    expect(page.locator("tbody svg").first).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download as CSV").click()
    assert ",named_by_unit," in download.value.path().read_text("utf-8")


def test_an_auditor_finds_why_a_student_was_flagged(served_campus, page):
    alerts = read_cli_table(served_campus.directory, "alerts", "list")
    alert = next(row for row in alerts if row["origin"] == "gone_quiet" and row["notified"])
    page.set_viewport_size(DESKTOP)
    page.goto(served_campus.create_sign_in_link("auditor"))
    page.get_by_role("link", name="Explain").click()
    page.get_by_label("Name or student id").fill(alert["student"])
    page.get_by_label("As of").fill(alert["notified"])
    page.get_by_role("button", name="Explain").click()
    rule = page.locator("section", has=page.get_by_role("heading", name="gone_quiet"))
    expect(rule).to_contain_text(re.compile(r"IF .*days_silent.*Flagged on .* Has not been online", re.S))
    notifications = page.locator("section", has=page.get_by_role("heading", name="Who was told"))
    expect(notifications).to_contain_text(f"{alert['counsellor']}, in the digest as of {alert['notified']}")

    page.get_by_role("link", name="This student in the log").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    assert "auditor@example.edu,view" in download.value.path().read_text("utf-8")


@pytest.mark.parametrize(
    ("language", "viewport"), [("en", PHONE), ("zh", DESKTOP)], ids=["en-phone", "zh-desktop"]
)
def test_no_page_has_a_serious_fault_or_is_wider_than_the_screen(served_campus, page, language, viewport):
    served_campus.edit_file("eduwatch.toml", 'language = "en"', f'language = "{language}"')
    page.set_viewport_size(viewport)
    errors = []

    def check_pages(*urls):
        for url in urls:
            page.goto(url if "://" in url else served_campus.url + url)
            errors.extend(find_accessibility_errors(page))

    check_pages("/in/expired", "/link/asked", served_campus.create_sign_in_link("counsellor1"))
    student = page.locator(".rows a").first.get_attribute("href")
    check_pages("/nowhere", f"/search?student={student.rpartition('/')[2]}", student)
    with page.expect_navigation():
        page.locator("[value=snooze]").click()
    page.locator("figure summary").first.click()
    errors.extend(find_accessibility_errors(page))
    check_pages(*map(served_campus.create_sign_in_link, ("instructor1", "manager")))
    check_pages(served_campus.create_sign_in_link("auditor"), f"/review{student}")
    check_pages(*(f"/review/{path}" for path in ("students", "runs", "runs/10", "runs/11", "log", "chain")))
    assert errors == []
