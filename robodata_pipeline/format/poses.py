"""Expresses an action's end-effector poses in the frame of the state's pose, and undoes that."""

import numpy as np

from robodata_pipeline.core import rotations
from robodata_pipeline.core.arrays import Floats
from robodata_pipeline.format.manifest import Pose


class StateFrame:
    """The coordinate frame of an end effector, where a robot's state says that it is.

    With poses as 4x4 matrices, a relative action is inv(T_state) @ T_action. All arrays have their
    components first: `position` is [3, ...], and `rotation` is in the pose's form.
    """

    def __init__(self, pose: Pose, position: Floats, rotation: Floats) -> None:
        self._form = pose.form, pose.degrees
        self._position, self._rotation = position, rotation
        self._turn = rotations.to_quaternions(rotation, *self._form)
        self._back = rotations.inverse(self._turn)

    def relative_position(self, position: Floats) -> Floats:
        """Converts positions from the robot's base frame to the end effector's."""
        return rotations.rotate(self._back, position - self._position)

    def relative_rotation(self, quaternions: Floats) -> Floats:
        """Converts quaternions in the base frame to turns of the end effector, in its form."""
        return rotations.from_quaternions(rotations.compose(self._back, quaternions), *self._form)

    def absolute_position(self, position: Floats) -> Floats:
        """Converts positions from the end effector's frame to the robot's base frame."""
        return self._position + rotations.rotate(self._turn, position)

    def absolute_rotation(self, quaternions: Floats) -> Floats:
        """Converts turns of the end effector, as quaternions, to orientations in the base frame.

        They get the sign or the angles nearest to the state's, so that a command does not jump.
        """
        values = rotations.from_quaternions(rotations.compose(self._turn, quaternions), *self._form)
        return rotations.nearest_equivalent(values, self._rotation, *self._form)


def convert_pose(pose: Pose, chunks: Floats, states: Floats, *, to_relative: bool) -> None:
    """Makes one pose in action chunks [..., steps, A] relative or absolute, in place.

    `states` is [..., 1, S].
    """
    action, state = np.moveaxis(chunks, -1, 0), np.moveaxis(states, -1, 0)
    frame = StateFrame(pose, state[pose.state_position], state[pose.state_rotation])
    move = frame.relative_position if to_relative else frame.absolute_position
    turn = frame.relative_rotation if to_relative else frame.absolute_rotation
    quaternions = rotations.to_quaternions(action[pose.rotation], pose.form, pose.degrees)
    action[pose.rotation] = turn(quaternions)
    if pose.position:
        action[pose.position] = move(action[pose.position])
