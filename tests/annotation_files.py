"""Small made-up files in the shapes of the data sets that docs/guides/annotations.md reads."""

import json
import shutil

import cards

EPIC = """\
narration_id,participant_id,video_id,narration_timestamp,start_timestamp,stop_timestamp,\
start_frame,stop_frame,narration,verb,verb_class,noun,noun_class,all_nouns,all_noun_classes
P01_01_0,P01,P01_01,00:00:01.089,00:00:00.14,00:00:01.37,8,82,lift lid,lift,3,lid,6,['lid'],[6]
P01_01_1,P01,P01_01,,00:00:02.00,00:00:03.50,120,210,"tip rice, oil",tip,9,rice,4,\
"['rice', 'oil']","[4, 31]"
"""
VERBS = ["take", "put", "wash", "lift", "close", "cut", "mix", "pour", "throw", "tip", "move"]
EPIC_VERBS = "id,key,instances,category\n" + "".join(
    f"{n},{verb},\"['{verb}', '{verb}-up']\",handle\n" for n, verb in enumerate(VERBS)
)
CHARADES = """\
id,subject,scene,script,actions,length
12E34,AB12,Kitchen,"Someone sits, then eats.",c092 1.10 2.20;c147 0.00 9.60,4.10
00607,CD34,Stairs,Nobody comes.,,4.10
"""
AVA = """\
-aB_cd,0002,0.077,0.151,0.283,0.811,80,1
-aB_cd,0002,0.077,0.151,0.283,0.811,9,1
-aB_cd,0002,0.332,0.194,0.481,0.891,1,0
"""
SENTENCES = [
    {"caption": f"caption {n}", "video_id": f"video{n % 2}", "sen_id": n} for n in range(40)
]
MOMENTS = {"duration": 4.1, "timestamps": [[0, 1.5], [1.2, 4.11]], "sentences": ["One.", " Two."]}
FILES = {
    "EPIC_100_train.csv": EPIC,
    "EPIC_100_verb_classes.csv": EPIC_VERBS,
    "train_val_videodatainfo.json": json.dumps({"info": {}, "videos": [], "sentences": SENTENCES}),
    "activitynet/train.json": json.dumps({"v_aB-cd": MOMENTS}),
    "Charades_v1_train.csv": CHARADES,
    "ava_train_v2.2.csv": AVA,
}
KEYS = "P01/videos/P01_01.MP4 video0.mp4 video1.mp4 v_aB-cd.mp4 12E34.mp4 00607.mp4 -aB_cd.mp4"


def write(folder, video):
    """The files, and one store under each data set's name, in which every key is `video`."""
    copies = {folder / "annotated" / key: video.read_bytes() for key in KEYS.split()}
    for path, data in (copies | {folder / k: v.encode() for k, v in FILES.items()}).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    cards.build(folder / "annotated", folder / "epic.store")
    for name in ("msrvtt", "activitynet", "charades", "ava"):
        shutil.copytree(folder / "epic.store", folder / f"{name}.store")


def check(names):
    """What the page's code must have made of them."""

    def stretches(events):
        return [(v.source_frames[0], len(v), v.label) for v in events]

    def hot(batch):
        return [row.nonzero().ravel().tolist() for row in batch["label"]]

    assert stretches(names["actions"]) == [(2, 12, 3), (20, 15, 9)]
    assert names["actions"].classes == VERBS
    batch = names["epic"][[0, 1]]
    assert batch["noun_class"].tolist() == [6, 4]
    assert batch["narration"] == ["lift lid", "tip rice, oil"]
    nouns = names["actions"].annotate("EPIC_100_train.csv", label="all_noun_classes")
    assert [video.label for video in nouns] == [[6], [4, 31]]

    assert [video.key for video in names["captions"]] == ["video0.mp4", "video1.mp4"] * 20
    assert names["msrvtt"][39]["caption"] == "caption 39"

    assert stretches(names["moments"]) == [(0, 15, None), (12, 29, None)]
    assert names["activitynet"][[0, 1]]["sentence"] == ["One.", "Two."]

    batch = names["charades"][[0, 1]]
    assert (batch["label"].shape, hot(batch)) == ((2, 157), [[92, 147], []])
    assert stretches(names["steps"]) == [(11, 11, 92), (0, 41, 147)]

    assert stretches(names["people"]) == [(10, 20, [79, 8]), (10, 20, [0])]
    batch = names["ava"][[0, 1]]
    assert (hot(batch), batch["x1"].tolist()) == ([[8, 79], [0]], [0.077, 0.332])
