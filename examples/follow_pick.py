"""Follows each pick down the belt, and says where it is at the moment to grip it.

    python examples/follow_pick.py [ADDRESS] [--grip-at-mm 1500]

A robot with its own encoder input needs none of the timing here: it hands the pose and `encoder_count` to its conveyor
tracking. This one knows the belt only from status messages.
"""

import argparse
import time

from stemline.client import Client, NewRun, Pick, Silence, Status


def place(pick, belt_mm, status):
    if pick.robot_x_mm is None:
        return f"{belt_mm - pick.grip_along_mm:.0f} mm downstream, {pick.grip_across_mm:.0f} mm across"
    pose, travel_mm = (pick.robot_x_mm, pick.robot_y_mm, pick.robot_z_mm), belt_mm - pick.pose_belt_mm
    x, y, z = (start + way * travel_mm for start, way in zip(pose, status.robot_downstream, strict=True))
    return f"x {x:.0f}, y {y:.0f}, z {z:.0f} mm, heading {pick.robot_heading_deg}"


def follow(client, grip_at_mm):
    waiting, status, heard_s = [], None, 0
    while True:
        match client.receive(timeout_s=0.002):
            case Pick() as pick:
                waiting.append(pick)
            case Status() as latest:
                if status is None or latest.state != status.state:
                    print(latest.state, latest.detail, flush=True)
                status, heard_s = latest, time.monotonic()
            case NewRun():
                waiting, status = [], None
            case Silence(detail):
                print(detail, flush=True)
        age_s = time.monotonic() - heard_s
        if status is None or status.belt_mm is None or age_s > 0.25:
            continue  # the belt may be anywhere
        belt_mm = status.belt_mm + status.speed_mm_s * age_s
        for pick in [pick for pick in waiting if belt_mm - pick.grip_along_mm >= grip_at_mm]:
            waiting.remove(pick)
            if belt_mm < pick.expires_mm:
                print(f"grip {pick.id} now, at {place(pick, belt_mm, status)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("address", nargs="?", default="tcp://127.0.0.1:5555")
    parser.add_argument("--key", help="a NAME.key_secret, if the daemon has keys")
    parser.add_argument("--grip-at-mm", type=float, default=1500, help="past the scan line")
    args = parser.parse_args()
    with Client(args.address, args.key) as client:
        follow(client, args.grip_at_mm)
