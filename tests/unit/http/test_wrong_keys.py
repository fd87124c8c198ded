"""When an address has sent too many wrong keys."""

from sandpool.http.middleware.wrong_keys import FORGIVE_ONE_S, FREE_TRIES, WrongKeys


def test_an_address_has_a_few_free_tries_and_earns_them_back_slowly():
    wrong = WrongKeys()

    slowed = [wrong.count("192.0.2.1", 0) for _ in range(FREE_TRIES + 50)]

    assert slowed == [False] * FREE_TRIES + [True] * 50
    assert not wrong.count("192.0.2.2", 0)
    assert [wrong.count("192.0.2.1", FORGIVE_ONE_S) for _ in range(2)] == [False, True]


def test_the_addresses_of_one_ipv6_host_count_together():
    wrong = WrongKeys()
    for number in range(FREE_TRIES):
        wrong.count(f"2001:db8::{number}", 0)

    assert wrong.count("2001:db8::ffff", 0)
    assert not wrong.count("2001:db8:0:1::1", 0)
