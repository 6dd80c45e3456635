from types import SimpleNamespace

from node.console.logins import FREE_GUESSES, MAX_LOGIN_S, MAX_WAIT_S, Guesses, Logins

USER = SimpleNamespace(name="ada", role="viewer", revision=0)


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_a_login_goes_idle_unless_a_person_uses_it():
    logins = Logins(idle_s=100, clock=(clock := Clock()))
    used, refreshed = logins.begin(USER), logins.begin(USER)
    clock.now = 99
    assert logins.find(used.token, is_use=True) and logins.find(refreshed.token, is_use=False)
    clock.now = 101
    assert logins.find(used.token, is_use=True) is used
    assert logins.find(refreshed.token, is_use=True) is None
    assert logins.find("", is_use=True) is None


def test_a_login_ends_after_a_shift_however_busy_it_is():
    logins = Logins(idle_s=100, clock=(clock := Clock()))
    login = logins.begin(USER)
    while logins.find(login.token, is_use=True):
        clock.now += 60
    assert clock.now == MAX_LOGIN_S + 60


def test_a_day_allows_few_guesses_at_one_name_from_any_address_or_spelling():
    guesses, made = Guesses(clock := Clock()), 0
    while clock.now < 24 * 3600:
        name, address = ["ada", "ADA", " Ada "][made % 3], f"address {made}"
        wait = guesses.wait_s(name, address)
        assert (wait > 0) == (made >= FREE_GUESSES["name"]) and wait <= MAX_WAIT_S
        clock.now += wait
        guesses.note_wrong(name, address)
        made += 1
    assert made <= 300
    assert guesses.wait_s("grace", "another address") == 0


def test_guesses_at_many_names_slow_their_address_and_a_login_does_not_undo_that():
    guesses = Guesses(Clock())
    for number in range(FREE_GUESSES["address"]):
        guesses.note_wrong(f"name{number}", "here")
    guesses.note_right("ada", "here")
    assert guesses.wait_s("grace", "here") > 0 == guesses.wait_s("grace", "there")


def test_slips_that_end_in_a_login_never_add_up():
    guesses = Guesses(Clock())
    for _ in range(100):
        guesses.note_wrong("ada", "here")
        guesses.note_wrong("ada", "here")
        assert guesses.wait_s("ada", "here") == 0
        guesses.note_right("ada", "here")
