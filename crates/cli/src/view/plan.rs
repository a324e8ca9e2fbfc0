//! A run's memory, disk and work, as tables.

use std::time::Duration;

use indicatif::HumanDuration;
use tooltune_model::Backend;
use tooltune_run::reports::{PlanReport, PlannedData};
use tooltune_run::text::{bytes, count, counted};

use super::data;

pub fn text(report: &PlanReport) -> String {
    let PlanReport { model, parts, disk, .. } = report;
    let device = match report.device {
        Backend::Cpu => "the CPU",
        Backend::Cuda => "a CUDA card",
        Backend::Vulkan => "a Vulkan device",
    };
    let mut lines = vec![format!("{model} on {device}, in rows of {} tokens", count(report.len))];
    let memory = [
        ("frozen weights", parts.weights),
        ("embedding and head", parts.embedding),
        ("adapters and optimizer", parts.adapters),
        ("kept activations", parts.activations),
        ("work in progress", parts.working),
        ("the pool's slack", parts.slack),
        ("runtime", parts.runtime),
        ("peak", report.peak_bytes),
        ("limit", report.limit_bytes),
        ("in host memory besides", parts.host),
    ];
    let disk = [("download", disk.download), ("checkpoints", disk.checkpoints), ("export", disk.export)];
    for (heading, sizes) in [("Memory", &memory[..]), ("Disk", &disk)] {
        lines.push(format!("\n{heading}"));
        let sizes = sizes.iter().filter(|(_, size)| *size > 0);
        lines.extend(sizes.map(|&(name, size)| format!("  {name:<24}{:>11}", bytes(size))));
    }
    let (flops, again) = (report.flops_per_token, report.recomputed_flops_per_token);
    lines.push(format!(
        "\nWork\n  {:.2} GFLOP a token, and {:.0}% more to recompute",
        flops / 1e9,
        100.0 * again / flops
    ));
    if let Some(PlannedData { sharing, advice, steps, seconds, chosen }) = &report.data {
        lines.push(format!("  {}", data::sharing(sharing)));
        let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let time = time.map(|time| format!(", in about {} on this machine", HumanDuration(time)));
        lines.push(format!("  {}{}", counted(*steps, "step"), time.unwrap_or_default()));
        lines.extend((!chosen.is_empty()).then(|| format!("Chosen: {chosen}")));
        lines.extend(advice.iter().map(|advice| format!("Advice: {advice}")));
    }
    let longest = report.longest_len.filter(|_| report.fits);
    let longest = longest.map(|tokens| format!(" Rows of up to {} tokens would.", count(tokens)));
    lines.push(format!("\n{}{}", report.verdict, longest.unwrap_or_default()));
    lines.join("\n")
}
