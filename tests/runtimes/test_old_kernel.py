"""Linux 6.1 ignores an element that is added again, where newer kernels do not. So pins are tested on it too,
and so is --isolate, which rests on what its overlayfs and mount calls do."""

from guest import Image, passed
from world import P1_V6, World

# Each costs about 5 s of emulation.
TESTS = {
    "test_pins.py": [
        f"an_address_opens_only_once_it_has_been_looked_up[user-AAAA-{P1_V6}]",
        "everything_beside_the_pin_is_refused_at_once_and_logged",
        "a_pin_that_the_kernel_does_not_take_is_servfail_until_the_rules_are_rebuilt",
        "a_pin_lasts_through_the_grace_and_then_the_old_address_is_closed",
        "open_flows_outlive_their_pin",
        "asking_just_before_expiry_renews_the_kernels_timeout[user]",
        "a_shorter_ttl_never_shortens_a_pin",
        "a_lapsed_address_is_let_through_only_by_a_fresh_lookup",
        "an_address_rule_needs_no_lookup",
    ],
    "test_path_locks.py": [
        "nothing_on_the_way_to_a_trusted_file_can_be_moved[root]",
        "nothing_on_the_way_to_a_trusted_file_can_be_moved[user]",
    ],
    "test_relay.py": [
        "either_side_may_close_its_half[v4]",
        "a_reset_is_passed_on_as_a_reset[v6]",
        "datagrams_keep_their_bounds",
    ],
}
ISOLATION = {
    "test_isolate.py": ["no_socket_outside_the_writable_folders_is_reached[user-True]", "bubblewrap_works_inside[root]",
                        "not_even_root_can_undo_it_or_set_the_kernel"],
    "test_isolate_git.py": ["commit_branch_and_push_work"],
    "test_isolate_tools.py": ["npm", "pip", "cargo", "go"],
}


def test_pins_and_the_relay_on_linux_6_1(world: World) -> None:
    run_in(world, Image(), TESTS)


def test_isolation_on_linux_6_1(world: World) -> None:
    run_in(world, Image().add_package_managers(), ISOLATION)


def run_in(world: World, image: Image, chosen: dict[str, list[str]]) -> None:
    tests = [f"tests/e2e/{file}::test_{name}" for file, names in chosen.items() for name in names]
    guest = world.spawn(*image.pytest(world.dir / "initrd", *tests))
    try:
        guest.wait(1200)
    finally:
        print(guest.stdout)
    assert passed(guest.ok())
