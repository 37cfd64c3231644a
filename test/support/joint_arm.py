"""The simulated arm with absolute joints behind its real task, with no DDS and no clock."""

import array
import math

import gymnasium
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import Image, JointState

from benchmarks.metaworld_tasks import columns
from ros_offpolicy import write_transitions
from ros_offpolicy.core.loading import load_settings
from ros_offpolicy.envs.hand import Hand
from ros_offpolicy.envs.joint_arm_world import HOME, JOINTS, JointArmWorld
from ros_offpolicy.task.act.leader import make_person

from support.offline import Offline


class JointArm(gymnasium.Env):
    """With `taught`, the scripted hand lifts the cube by the leader. Or it takes over, `helped_after` some steps."""

    def __init__(self, taught=False, seed=0, cameras=False, helped_after=None):
        config, self.cameras = ("joint_arm_cameras", ("front", "wrist")) if cameras else ("joint_arm_lift", ())
        self.arm = arm = Offline(**load_settings({"config": config}).env_kwargs)
        self.observation_space, self.action_space = arm.task.observation_space, arm.task.action_space
        self.offpolicy_interface, self.offpolicy_actuator = arm.task.interface, arm.actuator
        self.world, self.taught = JointArmWorld(seed), taught
        self.hand = Hand(self.world, 1 / 60, seed)
        self.person = make_person(arm.task.spec.teleop, arm.actuator, JointState, lambda: arm.now, taught)
        self.helped_after = helped_after
        self.episodes = []
        """The commands of each."""

    def reset(self, *, seed=None, options=None):
        self.arm.halt()
        self.arm.clear()
        self.world.move_joints(HOME)
        self.world.advance(1.5)
        self.world.reset()
        self.hand.put_back()
        self.person.forget()
        self.episodes.append([])
        return self._observe(), {}

    def step(self, action):
        human = self.person.action(self.arm.now, 1 / 30)
        executed = self.arm.step(action if human is None else human, by_person=human is not None)
        self.episodes[-1].append(command := list(self.arm[-1][1].data))
        self.world.move_joints(command)
        for _ in range(2):
            if self.taught or len(self.episodes[-1]) > (self.helped_after or math.inf):
                self.hand.move()
            self.world.advance(1 / 60)
        observation, (reward, terminated, success) = self._observe(), self.arm.score()
        info = {"executed_action": executed, "override": human is not None, "is_success": success}
        info |= {"interrupted": "idle"} if self.person.idle() else {}
        return observation, reward, terminated, len(self.episodes[-1]) == (360 if self.helped_after else 240), info

    def _observe(self):
        cube = PoseStamped()
        place, turn = cube.pose.position, cube.pose.orientation
        place.x, place.y, place.z, turn.x, turn.y, turn.z, turn.w = self.world.pose("cube")
        self.arm.hear("object_pose", cube)
        self.arm.hear("joint_states", JointState(name=JOINTS, position=self.world.joints().tolist()))
        for name in self.cameras:
            pixels = array.array("B", self.world.picture(name, 96).tobytes())
            self.arm.hear(
                f"{name}_camera/image_raw", Image(height=96, width=96, step=288, encoding="rgb8", data=pixels)
            )
        self.person.hear(JointState(name=JOINTS, position=self.hand.leader().tolist()), self.arm.now)
        return self.arm.task.observe(self.arm.previous)[0]


def demonstrate(folder, seed=0, cameras=False, count=10):
    """Lifts by the leader. Returns the commands of each."""
    arm, steps = JointArm(taught=True, seed=seed, cameras=cameras), []
    for _ in range(count):
        before, over = arm.reset()[0], False
        while not over:
            after, reward, lifted, truncated, info = arm.step(None)
            steps.append((before, info["executed_action"], reward, after, lifted, truncated, lifted))
            before, over = after, lifted or truncated
    write_transitions(folder, columns(steps), {"env": "support.joint_arm:JointArm", "env_kwargs": {"cameras": cameras}})
    return arm.episodes
