#!/bin/sh
# Makes one of every stored format, in a new folder: make.sh FOLDER.
# Run it once for each new format version, and add the folder with `git add -f`, as a site ignores itself.
# The folders of earlier versions never change.
set -eu
mkdir "$1"
cd "$1"
cat > recipe.yaml <<'END'
extends: EMMA-LOC-mini
dataset_id: small
real_capture_counterpart: export
rfgen:
  array: {num_rx: 2}
  config: {samples: 64, carriers_hz: [3.5e9], environments: [indoor_office, urban_micro]}
splits: {train: {count: 16}, dev: {count: 10}}
END
printf 'extends: EMMA-S2T-mini\nrfgen: {array: {num_rx: 1}, config: {samples: 160, environments: [indoor_office, urban_micro]}}\nsplits: {train: {count: 8}, dev: {count: 6}}\n' > text.yaml
board="--board board --key steward.key"
emma steward keygen -o steward.key
emma steward seal recipe.yaml text.yaml --public data --sealed vault $board --member me=steward.key.pub --quota 1
emma prereg --backbone classical $board
emma steward unseal --sealed vault $board -o blind
emma generate recipe.yaml -o plain
emma export plain -o export
emma import export/index.csv --task E-LOC-AOA --window 64 --spacing 0.5 --fitting-recipe heads-1 -o real
emma eval --data data --backbone classical --real real --shots 1,all --step 7 -o run
emma eval --data data --backbone classical --rank-layer output --quick -o quick-run
emma embed --data real --backbone classical --option features=covariance -o embeddings
emma write run -o bundles
emma submit bundles --name dev --submitter me --data data --real real $board -o submission
emma predict --data data --blind blind --backbone classical -o holdout-run
emma write holdout-run -o holdout-bundles
emma submit holdout-bundles --name holdout --submitter me --data vault $board --receipt receipt.json -o holdout-submission
emma submit holdout-bundles --name refused --submitter me --data vault $board -o refused || [ $? = 5 ]
# The vault loses the row's scores, and another machine derives them again in other bytes.
rm vault/withheld/scores/*.parquet
python - <<'END'
from functools import partial
import pyarrow.parquet as pq
from emma.leaderboard import LeaderboardStore
pq.write_table = partial(pq.write_table, compression="none")
LeaderboardStore("board").add("holdout-submission", "vault", key="steward.key")
END
emma steward keygen -o new.key
emma steward rekey --member me=new.key.pub $board
emma steward keygen -o third.key
emma steward admit --member third.key.pub $board
emma rescore holdout-submission --data vault $board --by me -o rescoring
emma replay holdout-submission --data data --blind blind --backbone classical -o replay
emma steward attest replay $board
emma steward close --sealed vault $board
emma audit board --real real -o audit
printf 'extends: EMMA-WIDE-mini-v0.4\nrfgen: {sites: [office_floor-1, suburb-1], config: {samples: 2048}}\nsplits: {train: {count: 8}, dev: {count: 8}}\n' > wide.yaml
emma generate wide.yaml -o wide
emma eval --data wide --backbone classical --input antennas=2 -o wide-run
emma write wide-run -o wide-bundles
emma board init public --data wide
emma submit wide-bundles --name wide --submitter me --link code=https://example.org -o public/inbox/me
emma board update public
id=$(emma query 'SELECT submission_id FROM leaderboard' public --format csv | tail -1)
emma board note "$id" --board public --reason Noted.
emma board withdraw "$id" --board public --reason Wrong.
emma export wide --format huggingface --licence cc0-1.0 --url https://example.org/wide --organization EMMA --published 2026-01-01 -o hub
python - <<'END'
import numpy as np
rng = np.random.default_rng(0)
frames = rng.normal(size=(24, 2, 4, 6, 2)).astype("float32").view("complex64")[..., 0]
np.savez("set.npz", x=frames, xy=rng.uniform(size=(24, 2)), day=np.arange(24) % 2)
END
axes="--variable x --axes scene,antenna,frame,bin --bins subcarrier --bin-spacing 312500 --frame-rate 100"
emma import set.npz $axes --column xy=xy --column group=day --locate xy -o frames
emma eval --data frames --backbone classical --pretrained-on generator -o frames-run
emma import export/index.csv --unlabelled --window 64 -o unlabelled
rm -rf set.npz third.key* wide-bundles public/.lock
rm -rf steward.key new.key* plain refused holdout-bundles board/.lock
