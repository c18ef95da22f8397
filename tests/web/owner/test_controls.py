"""The owner's buttons, on each screen."""

from playwright.sync_api import expect

from rlhf_ray.feedback.orders import Order, Orders
from rlhf_ray.feedback.query import Answer
from tests.browser import assert_on_screen, open_link, press, submit_ranking, wait_until_playing
from tests.web.support import client


def confirm(page, verb, typed=None):
    if typed is not None:
        page.locator("dialog[open] :is(textarea, input)").fill(typed)
    assert_on_screen(page, "dialog[open] button")
    with page.expect_response(lambda reply: reply.request.method == "POST"):
        press(page, verb)


def new_link(page, button, name=None):
    press(page, button)
    confirm(page, "Make a link", name)
    link = page.get_by_label("The link").input_value()
    press(page, "Close")
    return link


def test_each_button_gives_its_order(serve, browser, screen):
    site, name = serve(), "<i>labeller-1</i>"
    site.store.add_answer(Answer("secret-key-0", name, (1, 2, 3)))
    page = open_link(browser, site.owner_link, **screen)

    press(page, "Pause")
    for button, verb, typed in [
        ("More rankings", "Ask", "7"),
        ("Edit instructions", "Save", "Stay <b>left</b>."),
        ("New goal", "Start", "Go right."),
    ]:
        press(page, button)
        confirm(page, verb, typed)
        expect(page.get_by_role("dialog")).to_have_count(0)
    press(page, f"Manage {name}")
    page.get_by_role("listitem").get_by_role("button", name="Leave out").click()
    expect(page.get_by_role("button", name="Put back")).to_be_visible()
    press(page, "Close")
    for verb in ("Leave out", "Erase"):
        press(page, f"Manage {name}")
        page.locator("dialog .actions").get_by_role("button", name=verb).click()
        confirm(page, verb)
        expect(page.get_by_role("dialog")).to_have_count(0)
    press(page, "Finish now")
    confirm(page, "Finish")

    assert Orders(site.store.database).pending() == [
        Order(do="pause"),
        Order(do="more", number=7),
        Order(do="instructions", text="Stay <b>left</b>."),
        Order(do="new_goal", text="Go right."),
        Order(do="leave_out", text=name, query="secret-key-0"),
        Order(do="leave_out", text=name),
        Order(do="erase", text=name),
        Order(do="finish"),
    ]


def test_a_wait_after_a_revoke_is_explained_and_links_are_made_anew(serve, browser, screen):
    site = serve(answers_per_query=2)
    site.page.publish("waiting", 1)
    page = open_link(browser, site.owner_link, **screen)
    for name in ("labeller 1", "labeller  1 ", "labeller1", "labeller 2"):
        new_link(page, "Invite", name)
    expect(page.locator("#labellers th")).to_have_text(["labeller 1", "labeller 2"])
    expect(page.locator("#hold-up")).to_be_empty()

    press(page, "Manage labeller 2")
    press(page, "Revoke")
    confirm(page, "Revoke")
    expect(page.locator("#hold-up")).to_contain_text("needs 2 answers")

    press(page, "Link for anyone")
    page.get_by_label("End the earlier ones").check()
    confirm(page, "Make a link")
    guest = open_link(browser, page.get_by_label("The link").input_value())
    press(page, "Close")
    wait_until_playing(guest, 3)
    submit_ranking(guest, "123")
    expect(page.locator("#hold-up")).to_be_empty()

    press(page, "Replace my link")
    with page.expect_navigation():
        press(page, "Replace")
    expect(page.locator("#answers")).to_have_text("1")
    for old in (site.link, site.owner_link):
        assert client(old).get("api/hello").status_code == 403


def test_a_labeller_s_link_gives_no_orders_and_sees_nothing_of_the_agent(serve):
    site = serve(preset="preferences", open_ended=True)
    for link in (site.link, site.invite("labeller-1")):
        labeller = client(link)
        assert labeller.get("api/hello").json()["view"] == "rank"
        for path in ("overview", "videos/newest.mp4", "delivered/1.mp4", "report.html"):
            assert labeller.get(f"api/owner/{path}").status_code == 403
        for path, body in [("order", {"do": "finish"}), ("link", {"role": "owner"})]:
            assert labeller.post(f"api/owner/{path}", json=body).status_code == 403
    assert Orders(site.store.database).pending() == []
