//! What an export wrote, and how to serve it.

use serde_json::json;
use tooltune_export::{CacheType, Serving};
use tooltune_run::reports::{ExportReport, GgufReport, OllamaReport, PushReport};
use tooltune_run::text;

use super::terminal::printable;

pub fn text(report: &ExportReport) -> String {
    let files = report.gguf.iter().flat_map(|gguf| &gguf.files);
    let mut lines = Vec::from_iter(
        files.map(|file| format!("Wrote {} ({})", file.gguf.display(), text::bytes(file.bytes))),
    );
    lines.extend(report.safetensors.iter().map(|dir| format!("Wrote {}, for transformers", dir.display())));
    lines.extend(report.verify.iter().map(ToString::to_string));
    if let Some(gguf) = &report.gguf {
        lines.push(memory(gguf));
        lines.push(match &report.ollama {
            Some(model) => created(model),
            None => format!("To serve it:\n{}", gguf.ollama_create.as_ref().unwrap_or(&gguf.llama_server)),
        });
    }
    lines.extend(report.push.iter().map(pushed));
    lines.join("\n")
}

fn pushed(PushReport { repo, private, files, ollama_run, .. }: &PushReport) -> String {
    let key = if *private { ", once your account there has Ollama's SSH key" } else { "" };
    let run =
        ollama_run.as_ref().map(|line| format!(" To run it from there{key}:\n{line}")).unwrap_or_default();
    format!(
        "Pushed {} to {repo}, which is {}.{run}",
        files.join(", "),
        if *private { "private" } else { "public" }
    )
}

fn created(OllamaReport { name, answer, .. }: &OllamaReport) -> String {
    let answer = if answer.calls.is_empty() { json!(answer.text) } else { json!(answer.calls) };
    printable(&format!(
        "Ollama has it as {name}, and sends it the prompt that it was trained on. Asked for the weather in Paris, it answers {answer}"
    ))
}

fn memory(report: &GgufReport) -> String {
    let Serving { context, bytes, .. } = report.serving;
    let advice = match report.serving_in_24_gb {
        Some(fitting) if fitting == report.serving => String::new(),
        Some(Serving { context: fitting, cache_type, bytes, .. }) => {
            let cache = match cache_type {
                CacheType::F16 => "",
                CacheType::Q8_0 => " OLLAMA_KV_CACHE_TYPE=q8_0",
                CacheType::Q4_0 => " OLLAMA_KV_CACHE_TYPE=q4_0",
            };
            let shorter = if fitting < context {
                format!(", and export with --set export.context={fitting}")
            } else {
                String::new()
            };
            format!(
                " To fit 24 GB, in {}, start Ollama with OLLAMA_FLASH_ATTENTION=1{cache}{shorter}.",
                text::bytes(bytes)
            )
        }
        None => " No setting fits that into 24 GB; try --quant q4_k_m.".to_owned(),
    };
    format!("Serving {context} tokens of context takes about {}.{advice}", text::bytes(bytes))
}
