#!/usr/bin/env bash
# The GPU rows of docs/results.md:
#
#   benchmarks/gpu.sh [--smoke] VOC2007 [STAGE…] [more flags for train.py]
#
# A stage gets ten minutes, and keeps its output in $OUT/STAGE.txt (default: runs/gpu). A second
# call skips the finished stages and resumes a training that was cut short. --smoke runs the same
# commands on a few photos, which a CPU manages; its figures mean nothing. The peer stage runs if
# $YOLO names ultralytics' command.
#
# Training holds out a tenth of trainval to choose the best epoch; test is only reported.
set -euo pipefail
export PYTHONPATH=$(cd "$(dirname "$0")/.." && pwd)${PYTHONPATH:+:$PYTHONPATH}
root=${PYTHONPATH%%:*}

ALL=(tests tuned cold warm voc best tiny benchmark peer)
smoke= data= stages=() more=()
for word in "$@"; do
    if [[ $word == --smoke ]]; then smoke=yes
    elif [[ $word == -* || ${#more[@]} -gt 0 ]]; then more+=("$word")
    elif [[ -z $data ]]; then data=$word
    elif [[ " ${ALL[*]} " == *" $word "* ]]; then stages+=("$word")
    else echo "error: no stage $word; there are: ${ALL[*]}" >&2 && exit 2
    fi
done
[[ $data ]] || { echo "error: name the dataset, as in: $0 VOC2007" >&2 && exit 2; }
out=${OUT:-runs/gpu${smoke:+-smoke}}
export YOLOV1_CACHE=$out/cache  # its own, so that the first features are computed cold
few=() short=()
if [[ $smoke ]]; then
    few=(--limit 4)
    short=(--limit 4 --epochs 1 --batch-size 2 --set image_size=128 compile=false)
fi

# A command that is stopped when the stage's time is up. Training then saves its state.
timed() { timeout --foreground $((deadline > SECONDS ? deadline - SECONDS : 1)) python "$@"; }

train() {
    local run=$out/$1 started=$SECONDS
    shift
    if [[ -e $run/last.pt ]]; then
        timed "$root/train.py" --resume "$run"
        echo "resumed, so metrics.csv has the time"
    else
        timed "$root/train.py" --data "$data" --train-split trainval --out "$run" \
            "$@" "${short[@]}" "${more[@]}"
        echo "$((SECONDS - started)) s for the whole training command"
    fi
}

row() {
    train "$@"
    timed "$root/evaluate.py" --data "$data" --split test --weights "$out/$1" "${few[@]}" \
        --out "$(mktemp -d "$out/$1/test-XXX")" --json
}

photos() {
    python -c "import sys; from data.reading.locate import find_dataset; print(find_dataset(sys.argv[1]))" "$data" |
        xargs -I{} find -L {} -name JPEGImages -print -quit
}

stage_tests() { timed -m pytest -q "$root/tests/engine/test_cuda.py" "$root/tests/test_simulated.py"; }
stage_tuned() {
    train tuned --weights voc-tiny --limit 200 --epochs 2 --set compile=true
    local all=("$(photos)"/*)
    timed "$root/predict.py" "${all[0]}" --weights "$out/tuned" --out "$out/tuned/predicted"
}
stage_cold() { row cold --config voc-fast; }
stage_warm() { row warm --config voc-fast; }
stage_voc() { row voc --config voc; }
stage_best() { row best --config voc-large; }
stage_tiny() { row tiny --config voc-tiny; }
stage_benchmark() {
    local size=(--data "$data" --split trainval)
    [[ $smoke ]] && size=(--rounds 1 --set image_size=128 batch_size=2 compile=false)
    timed -m yolov1 benchmark --only training predicting --json "${size[@]}"
}
stage_peer() {
    timed -m benchmarks.peer_predict --photos "$(photos)" --yolo "$YOLO" ${smoke:+--count 2 --rounds 1}
}

mkdir -p "$out"
failed=()
for stage in ${stages[@]:-${ALL[@]}}; do
    if [[ -e $out/$stage.txt ]]; then
        echo "== $stage: already in $out/$stage.txt"
    elif [[ $stage == peer && -z ${YOLO:-} ]]; then
        echo "== peer: not run, since YOLO is not set"
    else
        echo "== $stage"
        deadline=$((SECONDS + 570))
        set +e  # one failure must not cost the other stages their turn on the GPU
        (set -e; "stage_$stage") 2>&1 | tee -a "$out/$stage.unfinished.txt"
        status=$?
        set -e
        if ((status)); then failed+=("$stage"); else mv "$out/$stage"{.unfinished,}.txt; fi
    fi
done
if ((${#failed[@]})); then
    echo "failed or out of time: ${failed[*]}; the same command goes on with them" >&2
    exit 1
fi
