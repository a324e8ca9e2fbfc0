"""Prints, as JSON, what transformers answers with a folder's own settings, and the first prompt's logits.

Usage: default_answers.py MODEL_FOLDER REQUESTS_JSON
"""

import json
import sys

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

if __name__ == "__main__":
    folder, requests = sys.argv[1], json.loads(sys.argv[2])
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    generated, piped, logits = [], [], []
    for request in requests:
        prompt = tokenizer.apply_chat_template(
            request["messages"], tools=request.get("tools"), add_generation_prompt=True, tokenize=False
        )
        inputs = tokenizer(prompt, add_special_tokens=False, return_tensors="pt")
        with torch.no_grad():
            logits.append(model(**inputs).logits[0, -1].tolist())
        new = model.generate(**inputs)[0, inputs["input_ids"].shape[1] :]
        generated.append(tokenizer.decode(new, skip_special_tokens=True))
        generator = pipeline("text-generation", model=model, tokenizer=tokenizer)
        piped.append(generator(prompt, add_special_tokens=False, return_full_text=False)[0]["generated_text"])
    print(
        json.dumps(
            {"version": transformers.__version__, "generated": generated, "piped": piped, "logits": logits[0]}
        )
    )
