"""Tests of the model: the motion that the commands imply, against what was measured."""
