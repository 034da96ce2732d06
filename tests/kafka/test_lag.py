import subprocess
import sys

WATCH = """
import select, sys
from confluent_kafka import KafkaException
from worker.settings import load_settings
from worker.stream.input_topic import InputTopic

kafka = {"bootstrap_servers": sys.argv[1], "input_topic": sys.argv[2]}
topic = InputTopic(load_settings(None, {"name": sys.argv[2], "kafka": kafka}))

def learned():
    try:
        return topic.backlogs()[0].committed is not None
    except KafkaException:
        return False

while not learned():
    pass
print("watching", flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    learned()
while not learned():
    pass
"""


def test_the_watch_on_lag_outlives_a_move_of_the_groups_coordinator(cluster):
    name = cluster.create_topic("watched")
    command = [sys.executable, "-c", WATCH, cluster.bootstrap_servers, name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as watch:
        try:
            assert watch.stdout.readline()
            cluster.group_coordinator(name).stop()
            watch.stdin.close()
            assert watch.wait(60) == 0
        finally:
            watch.kill()
