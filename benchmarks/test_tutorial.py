"""What the tutorial promises of learning, with its numbers but without DDS. It takes about five minutes."""

from ros_offpolicy.core.wire import Exploration
from ros_offpolicy.learner.pacing import Pacing

from support.bases import LockStep
from support.data import settings
from support.joint_arm import demonstrate


def test_imitation_alone_fails_often_and_training_with_a_helper_lifts_the_cube(tmp_path):
    demonstrate(tmp_path / "shown", seed=1, cameras=True, count=5)
    given = {"env_kwargs": {"cameras": True, "seed": 101}, "demonstrations.runs": str(tmp_path / "shown")}
    run = LockStep(settings(env="support.joint_arm:JointArm", run_dir=str(tmp_path / "run"), **given))
    arm = run.agents.env.unwrapped

    def success_alone():
        policy, arm.helped_after, lifts = run.policy(), None, []
        while len(lifts) < 15:
            (step,) = run.actor.act(policy)
            lifts += [step.reward] * run.agents.between_episodes
        return sum(lifts) / len(lifts)

    while run.training.pretrain():
        pass
    copied, arm.helped_after = success_alone(), 130
    pacing = Pacing(run.training.settings.updates_per_transition, 0, 9000)
    while pacing.transitions < pacing.total:
        pacing.transitions += len(run.play(Exploration(noise_type="normal", noise_std=0.1, greedy_every=5)))
        while pacing.owed():
            run.training.update(min(16, pacing.owed()), pacing)
    trained = success_alone()
    assert copied <= 0.7 and trained >= 0.8, (copied, trained)
