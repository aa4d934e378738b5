import struct
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envs_api.specs import ImageLayout, split_name
from envs_api.unity import codec, protocol
from envs_api.unity.conversation import GOODBYE, Conversation, GameOptions
from envs_api.unity.protocol import packed, plain
from tests.envs.unity_messages import (
    NAME,
    as_received,
    brain,
    conversation,
    entry,
    greeting,
    message,
    request,
    vector,
)
from tests.helpers import CAMERA, ENTITIES, GOAL, ROOT, VECTOR, random_steps, spec_of
from tiltyard import Actions, ActionSpec, TiltyardError


def continuous(*values):
    return Actions(np.array(values, np.float32)[:, None], np.zeros((len(values), 0), np.int64))


def read(talk, entries, brains=None):
    return talk.read(as_received(request(entries, [brain()] if brains is None else brains)))


def sent_actions(reply):
    by_behavior = plain.UnityMessageProto.FromString(reply).unity_input.rl_input.agent_actions
    return {
        name: [list(a.continuous_actions) for a in by_behavior[name].value] for name in by_behavior
    }


def test_the_descriptor_set_is_that_of_the_proto_files(tmp_path):
    subprocess.run([sys.executable, ROOT / "protobuf-definitions/generate.py", "out"], check=True)
    assert (tmp_path / "out").read_bytes() == (ROOT / "envs_api/unity/protocol.binpb").read_bytes()


def test_replies_match_the_published_bytes():
    talk = Conversation(0, GameOptions(seed=7), ())
    assert talk.shake_hands(as_received(greeting())).hex() == (
        "0a0308c8011a24122208071205312e352e301a05312e312e30220e08011001180120012801300138012801"
    )
    second = plain.UnityMessageProto.FromString(talk.shake_hands(as_received(message())))
    assert second.unity_input.rl_input.command == protocol.RESET
    assert talk.reply({}).hex() == "0a0308c8011a020a00"
    assert talk.reply({NAME: Actions(np.array([[0.5]]), np.array([[2]]))}).hex() == (
        "0a0308c8011a1b0a190a170a08413f7465616d3d30120b0a0932040000003f3a0102"
    )
    talk.wants_reset = True
    assert talk.reply({NAME: continuous(1)}).hex() == "0a0308c8011a040a022001"
    assert GOODBYE.hex() == "0a03089003"


def test_another_major_version_is_refused():
    with pytest.raises(TiltyardError, match=r"protocol version '0\.15\.0'"):
        conversation(version="0.15.0")


def test_the_oldest_packages_get_the_version_and_action_field_they_need():
    talk = Conversation(0, GameOptions(), ())
    reply = plain.UnityMessageProto.FromString(
        talk.shake_hands(as_received(greeting("1.0.0", "1.0.8")))
    )
    assert reply.unity_input.rl_initialization_input.package_version == "0.20.0"
    old = {"brain_name": NAME, "vector_action_size_deprecated": [3, 2]}
    assert read(talk, [entry(0)], [old]).steps[NAME].spec.actions == ActionSpec(0, (3, 2))
    reply = plain.UnityMessageProto.FromString(
        talk.reply({NAME: Actions(np.zeros((1, 0)), np.array([[2, 1]]))})
    )
    assert reply.unity_input.rl_input.agent_actions[NAME].value[0].vector_actions_deprecated == [
        2,
        1,
    ]


def test_a_message_of_only_endings_gets_a_step_with_no_behavior_in_it():
    talk = conversation()
    steps = read(talk, [entry(0, done=True), entry(5, done=True, max_step_reached=True)]).steps[
        NAME
    ]
    assert (steps.terminated.tolist(), steps.truncated.tolist()) == ([True, False], [False, True])
    assert talk.reply({NAME: continuous()}).hex() == "0a0308c8011a020a00"


def test_an_id_may_end_and_begin_in_one_message():
    talk = conversation()
    entries = [entry(2**31 - 1), entry(0, vector(1), done=True, reward=3), entry(0, vector(2))]
    steps = read(talk, entries).steps[NAME]
    assert steps.agent_id.tolist() == [0, 2**31 - 1, 0]
    assert steps.observations[0][[0, 2], 0].tolist() == [1, 2]
    assert sent_actions(talk.reply({NAME: continuous(0.25, 0.5)})) == {NAME: [[0.25], [0.5]]}


def test_a_decision_overtaken_by_an_ending_keeps_its_slot_and_its_reward():
    talk = conversation()
    steps = read(
        talk, [entry(1), entry(2, reward=1), entry(3), entry(2, done=True, reward=2)]
    ).steps[NAME]
    assert (steps.agent_id.tolist(), steps.reward[0]) == ([2, 1, 3], 3)
    assert sent_actions(talk.reply({NAME: continuous(0.25, 0.5)})) == {NAME: [[0.25], [0], [0.5]]}


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1, max_size=10))
def test_every_action_reaches_its_own_agent_whatever_the_order(entries):
    talk = conversation()
    steps = read(talk, [entry(agent, done=done) for agent, done in entries]).steps[NAME]
    for ids in (steps.agent_id[: steps.endings], steps.deciding.agent_id):
        assert len(set(ids)) == len(ids)
    assert not steps.deciding.endings
    sent = sent_actions(talk.reply({NAME: continuous(*(steps.deciding.agent_id + 1))})).get(
        NAME, []
    )
    asked = [(i, agent) for i, (agent, done) in enumerate(entries) if not done]
    for (position, agent), action in zip(asked, sent, strict=True):
        overtaken = any(other == agent for other, _ in entries[position + 1 :])
        assert action == [0 if overtaken else agent + 1]


def test_behaviors_may_come_late_and_empty_lists_are_not_echoed():
    talk, late = conversation(), "B?team=3"
    assert list(read(talk, {NAME: [entry(0)], late: []}).steps) == [NAME]
    assert list(sent_actions(talk.reply({NAME: continuous(1)}))) == [NAME]
    steps = read(
        talk, {NAME: [], late: [entry(1, group_id=4, group_reward=2)]}, [brain(late, 2)]
    ).steps
    assert (steps[late].spec.actions, steps[late].group_id[0], steps[late].group_reward[0]) == (
        ActionSpec(2),
        4,
        2,
    )
    assert [split_name(name) for name in (late, "C", "D?team=-1")] == [
        ("B", 3),
        ("C", 0),
        ("D", -1),
    ]


def test_masks_are_inverted_and_optional_for_each_agent():
    mask = [True, False, False, False, True]
    entries = [
        entry(0, action_mask=mask, done=True),
        entry(1, action_mask=mask),
        entry(2),
        entry(3, action_mask=[True]),
    ]
    steps = read(conversation(), entries, [brain(branches=(3, 2))]).steps[NAME]
    assert steps.action_mask.astype(int).tolist() == [[1] * 5, [0, 1, 1, 1, 0], [1] * 5, [1] * 5]


def test_only_the_exchange_after_a_reset_is_fresh():
    talk = conversation()
    assert [read(talk, [entry(0)]).fresh for _ in range(2)] == [True, False]
    talk.wants_reset = True
    talk.reply({})
    assert read(talk, [entry(0)], brains=()).fresh


def test_floats_tagged_one_by_one_are_read():
    sent = as_received(request([entry(0, {"shape": [2]})], [brain()]))
    floats = sent.unity_output.rl_output.agentInfos[NAME].value[0].observations[0].float_data
    floats.MergeFromString(b"\x0d" + struct.pack("<f", 1.5) + b"\x0d" + struct.pack("<f", -2))
    assert conversation().read(sent).steps[NAME].observations[0].tolist() == [[1.5, -2]]


@pytest.mark.parametrize(
    ("entries", "brains", "cause"),
    [
        ([entry(0), entry(1, vector(1, 2))], None, "sent 2 values where its shape"),
        ([entry(0), entry(1, vector(1), vector(1))], None, "one agent has 2 sensors"),
        ([entry(0)], (), "never described"),
        ([entry(0)], [brain(branches=(0,))], "every branch needs a choice"),
        ([entry(0, {"shape": [2, 2]})], None, "not of variable length"),
        ([entry(0, {"shape": [3, 60000, 60000]})], None, "over the limit"),
        ([entry(0, {"shape": [-1]})], None, "not a vector"),
    ],
)
def test_unusable_entries_are_refused_with_their_cause(entries, brains, cause):
    with pytest.raises(TiltyardError, match=cause):
        read(conversation(), entries, brains)


def every_kind_of_sensor(layout):
    spec = spec_of(
        VECTOR,
        CAMERA,
        ENTITIES,
        GOAL,
        type(CAMERA)((2, 3, 4)),
        type(CAMERA)((4, 3, 3), dtype="uint8"),
    )
    steps = random_steps(spec, [0, 7], np.random.default_rng(0), reward=[1, 2], group_id=[0, 3])
    sent = packed.UnityMessageProto(header={"status": 200})
    described = codec.encode_action_spec(NAME, spec.actions, training=True)
    sent.unity_output.rl_initialization_output.brain_parameters.append(described)
    codec.StepsEncoder(spec, layout).encode(
        steps, sent.unity_output.rl_output.agentInfos[NAME].value
    )
    return steps, sent


@pytest.mark.parametrize(
    ("package", "layout"),
    [("2.3.0-exp.3", ImageLayout.HWC), ("3.0.0", ImageLayout.MIXED), ("4.0.1", ImageLayout.CHW)],
)
def test_what_the_game_side_encodes_the_trainer_decodes(package, layout):
    steps, sent = every_kind_of_sensor(layout)
    decoded = conversation(package=package).read(as_received(sent)).steps[NAME]
    assert decoded.spec == steps.spec
    np.testing.assert_equal(decoded.observations, steps.observations)
    np.testing.assert_equal(decoded._other_columns(), steps._other_columns())


@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_message_is_decoded_or_refused_but_never_crashes(damage):
    data = bytearray(every_kind_of_sensor(ImageLayout.CHW)[1].SerializeToString())
    for place, value in damage:
        data[-(place % 900) if place % 2 else place % 200] = value  # the ends hold the structure
    with suppress(TiltyardError):
        for steps in (
            conversation()
            .read(protocol.parse(packed.UnityMessageProto, bytes(data)))
            .steps.values()
        ):
            assert [o.shape[1:] for o in steps.observations] == [
                s.shape for s in steps.spec.observations
            ]
