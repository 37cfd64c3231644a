"""The Gymnasium ids of this package. Importing the package registers them."""

import gymnasium

gymnasium.register("ros_offpolicy/Topics-v0", "ros_offpolicy.ros.env.topic_env:TopicEnv", disable_env_checker=True)
gymnasium.register("ros_offpolicy/SparseReach-v0", "ros_offpolicy.envs.reach:SparseReach", max_episode_steps=30)
gymnasium.register("ros_offpolicy/PixelReach-v0", "ros_offpolicy.envs.reach:PixelReach", max_episode_steps=30)
