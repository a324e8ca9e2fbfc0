//! What `bench` and `doctor` found out about this machine.

use tooltune_ops::{Profile, Spent};
use tooltune_run::reports::{BenchReport, CheckedEngine, DecodeReport, DoctorReport};
use tooltune_run::text::bytes;

pub fn decoding(DecodeReport { shape, len, sequences, engine, tokens_per_s }: &DecodeReport) -> String {
    let step_ms = 1e3 * *sequences as f64 / tokens_per_s;
    format!(
        "{shape}, {sequences} sequences after {len} tokens, on {engine}\n{tokens_per_s:.1} decoded tokens/s, {step_ms:.1} ms a step"
    )
}

pub fn bench(BenchReport { shape, len, engine, planned_bytes, figures }: &BenchReport) -> String {
    let (model, matmul) = (figures.model_flops_per_s / 1e9, figures.matmul_flops_per_s / 1e9);
    let mut lines = vec![
        format!("{shape}, {len} tokens, on {engine}"),
        format!("  speed          {:.1} tokens/s", figures.tokens_per_s),
        format!(
            "  work           {model:.1} GFLOP/s, {:.0}% of a plain matmul's {matmul:.1}",
            100.0 * model / matmul
        ),
    ];
    lines.extend(
        figures
            .peak_bytes
            .map(|peak| format!("  peak memory    {}, of {} planned", bytes(peak), bytes(*planned_bytes))),
    );
    lines.push(format!("  gradient norm  {:.4}", figures.grad_norm));
    if let Some(Profile { operations, .. }) = &figures.profile {
        let total: f64 = operations.iter().map(|spent| spent.forward + spent.backward).sum();
        lines.push(format!(
            "\n  {:<14} {:>10} {:>11} {:>6}",
            "operation", "forward ms", "backward ms", "share"
        ));
        lines.extend(operations.iter().map(|Spent { operation, forward, backward }| {
            let share = 100.0 * (forward + backward) / total;
            format!("  {operation:<14} {:>10.1} {:>11.1} {share:>5.1}%", forward * 1e3, backward * 1e3)
        }));
    }
    lines.join("\n")
}

pub fn doctor(report: &DoctorReport) -> String {
    let mut lines = vec![format!("tune {}, {}, {}", report.version, report.system, report.processor)];
    lines.extend(report.card.iter().map(ToString::to_string));
    lines.extend(report.warnings.iter().map(|warning| format!("warning: {warning}")));
    for CheckedEngine { engine, operations, .. } in &report.engines {
        lines.push(format!("\n{engine}, against the reference:"));
        lines.extend(operations.iter().map(|result| format!("  {result}")));
    }
    lines.join("\n")
}
