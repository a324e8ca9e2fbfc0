"""Prints the scalars that TensorBoard finds in a folder, as each tag's steps and values.

Usage: read_events.py FOLDER
"""

import json
import sys

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

if __name__ == "__main__":
    events = EventAccumulator(sys.argv[1])
    events.Reload()
    tags = events.Tags()["scalars"]
    print(json.dumps({tag: [[event.step, event.value] for event in events.Scalars(tag)] for tag in tags}))
