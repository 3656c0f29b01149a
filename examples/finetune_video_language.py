"""Fine-tune Qwen3-VL on a table of conversations about a store's videos."""

import argparse
import os
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForImageTextToText, AutoProcessor

import framestore as fs

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ROLES = {"human": "user", "gpt": "assistant", "system": "system"}


def conversations_of(store: fs.FrameStore, args: argparse.Namespace) -> fs.VideoDataset:
    """Qwen takes frames in pairs. So each video gives an even number, within the budget."""
    return fs.VideoDataset(
        store.annotate(args.table),
        fps=args.fps,
        lengths=range(2, args.max_frames + 1, 2),
        sampling="spread",
        layout="TCHW",
        fields=["conversations"],
    )


def messages(turns: list[dict[str, str]]) -> list[dict[str, Any]]:
    """The video comes before the first question, wherever the text has its mark."""
    if not {"human", "gpt"} <= {turn.get("from") for turn in turns}:
        raise ValueError(f"A conversation needs turns from 'human' and from 'gpt'; got {turns}.")
    texts = [turn["value"].replace("<video>", "").replace("<image>", "").strip() for turn in turns]
    contents = [[{"type": "text", "text": text}] for text in texts]
    roles = [ROLES[turn["from"]] for turn in turns]
    contents[roles.index("user")].insert(0, {"type": "video"})
    return [{"role": role, "content": content} for role, content in zip(roles, contents)]


def metadata(times: Tensor) -> dict[str, Any]:
    """The processor divides frames' numbers by a rate. Milliseconds are true at any rate."""
    numbers = (1000 * times).round().long().tolist()
    span = (numbers[-1] - numbers[0]) * len(numbers) // (len(numbers) - 1)
    return {"fps": 1000, "frames_indices": numbers, "total_num_frames": max(span, 1)}


def answers_only(tokens: Tensor, tokenizer: Any) -> Tensor:
    """The labels: -100 for all but the assistant's words, and the token that ends them."""
    opening = tokenizer.encode("<|im_start|>assistant\n", add_special_tokens=False)
    closing = tokenizer.convert_tokens_to_ids("<|im_end|>")
    labels = torch.full_like(tokens, -100)
    for row, ids in enumerate(tokens.tolist()):
        for start in range(len(opening), len(ids)):
            if ids[start - len(opening) : start] == opening:
                stop = ids.index(closing, start) + 1
                labels[row, start:stop] = tokens[row, start:stop]
    return labels


def to_inputs(samples: list[dict[str, Any]], processor: Any) -> dict[str, Tensor]:
    inputs = processor(
        text=[processor.apply_chat_template(messages(s["conversations"])) for s in samples],
        videos=[sample["frames"] for sample in samples],
        video_metadata=[metadata(sample["time"]) for sample in samples],
        do_sample_frames=False,  # Otherwise it thins out the frames that we chose.
        cap_pixels_per_frame=True,
        padding=True,
        return_tensors="pt",
    )
    return {**inputs, "labels": answers_only(inputs["input_ids"], processor.tokenizer)}


def loss_of(model: Any, labels: Tensor, **inputs: Tensor) -> Tensor:
    """Logits for all the video's tokens would take many gigabytes, so only answers get any."""
    before_answers = (labels[:, 1:] >= 0).any(0).nonzero().ravel()
    logits = model(**inputs, logits_to_keep=before_answers, use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits.float().mT, labels[:, before_answers + 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("model", help="a name such as Qwen/Qwen3-VL-2B-Instruct, or a folder")
    parser.add_argument(
        "table", help="JSON, JSON Lines or Parquet, with `video` and `conversations`"
    )
    parser.add_argument("--out", default="video-language")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--lr", type=float, default=1e-5)
    parser.add_argument("--fps", type=float, default=2)
    parser.add_argument("--max-frames", type=int, default=32)
    parser.add_argument("--workers", type=int, default=4)
    args = parser.parse_args()
    if "RANK" in os.environ:
        parser.error("this script is for one process")

    torch.manual_seed(0)
    processor: Any = AutoProcessor.from_pretrained(args.model)
    loader = fs.Loader(
        conversations_of(fs.FrameStore(args.store), args),
        args.batch_size,
        shuffle=True,
        collate_fn=partial(to_inputs, processor=processor),
        num_workers=args.workers,
        device=DEVICE,
    )
    model: Any = AutoModelForImageTextToText.from_pretrained(args.model, dtype=torch.float32)
    model.model.visual.requires_grad_(False)
    model.gradient_checkpointing_enable()
    model.to(DEVICE).train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], args.lr)
    for epoch in range(args.epochs):
        for inputs in loader:
            with torch.autocast("cuda", torch.bfloat16, enabled=DEVICE != "cpu"):
                loss = loss_of(model, **inputs)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")
        model.save_pretrained(args.out)
    processor.save_pretrained(args.out)


if __name__ == "__main__":
    main()
