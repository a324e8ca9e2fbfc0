//! Keys that say whether a row or a turn should be trained on: loss masks, labels, ratings and reasons for stopping.

use serde_json::Value;

use crate::util::spelling::{bare, is_among, words};

/// Keys that hold a loss mask, matched whole, as [`bare`] spells them.
const LOSS_MASKS: &str =
    "weight loss lossmask steplossmask lossweight lossscale train training trainable trainon learn";
const STOP_REASONS: &str = "finishreason stopreason donereason";
const CUT_SHORT: &str = "length maxtokens contentfilter safety recitation malformedfunctioncall error";

/// Words of keys that are true of a good row and, in `NEGATIVE`, of a bad one.
const POSITIVE: &str = "label thumbs correct good valid success successful succeeded passed accepted approved resolved \
    solved verified helpful liked desirable chosen preferred usable outcome verdict feedback vote reward";
const NEGATIVE: &str = "masked bad error failed failure rejected flagged wrong incorrect invalid negative disliked toxic \
    unsafe excluded deleted discarded truncated hallucinated";
/// Verdicts that count only as whole keys: `safe_prompt`, `ignore_eos` and `order_status` are none.
const WHOLE_POSITIVE: &str = "ktotag thumbsup pass ok accept keep include safe issafe done";
const WHOLE_NEGATIVE: &str = "thumbsdown reject exclude skip ignore discard";
const STATUSES: &str = "status statuscode httpstatus";
/// Keys of ratings. The scale is unknown, so only a rating of zero or less has a clear meaning.
const SCALES: &str = "score rating grade stars quality";
/// Verdict keys that may also hold other text, such as a class.
const ALSO_TEXT: &str = "label outcome";

const YES: &str = "true yes y good correct positive pass passed ok success succeeded completed accepted approved up \
    thumbsup like liked chosen desirable";
const NO: &str = "false no n bad incorrect wrong negative fail failed failure error incomplete cancelled timeout \
    rejected down thumbsdown dislike disliked undesirable invalid unsafe poor";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Good,
    Bad,
    /// The key is a verdict, but its value has no one reading.
    Unclear,
}

/// The verdict that a key and its value give. `None` if the key is not a verdict.
pub(super) fn of(key: &str, value: &Value) -> Option<Verdict> {
    let whole = bare(key);
    let mut words = words(key);
    // `is_correct` and `judge_score` are verdicts, and `valid_from` is none. Any word of a flag's name may tell.
    if !value.is_boolean() {
        words.drain(..words.len().saturating_sub(1));
    }
    let is = |list| is_among(&whole, list) || words.iter().any(|word| is_among(word, list));
    let is_whole = |list| is_among(&whole, list);
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    let truth = match number {
        Some(200.0..300.0) if is_whole(STATUSES) => Some(true),
        Some(400.0..600.0) if is_whole(STATUSES) => Some(false),
        Some(1.0) if !is(SCALES) => Some(true),
        Some(number) => (number <= 0.0).then_some(false),
        None => value.as_bool().or_else(|| {
            let word = bare(value.as_str()?);
            [(YES, true), (NO, false)]
                .into_iter()
                .find_map(|(list, truth)| is_among(&word, list).then_some(truth))
        }),
    };
    let verdict = |is_good| if is_good { Verdict::Good } else { Verdict::Bad };
    if is_whole(STOP_REASONS) {
        Some(verdict(!is_among(&bare(value.as_str()?), CUT_SHORT)))
    } else if whole == "error" {
        Some(verdict(value == false || number == Some(0.0)))
    } else if is(NEGATIVE) || is_whole(WHOLE_NEGATIVE) {
        Some(truth.map_or(Verdict::Unclear, |is_so| verdict(!is_so)))
    } else if (is(ALSO_TEXT) || is_whole(STATUSES)) && value.is_string() && number.is_none() {
        truth.map(verdict)
    } else {
        let is_verdict =
            [LOSS_MASKS, WHOLE_POSITIVE, STATUSES].into_iter().any(is_whole) || is(POSITIVE) || is(SCALES);
        is_verdict.then(|| truth.map_or(Verdict::Unclear, verdict))
    }
}

/// Whether a response's metadata says that its reply was cut short.
pub(super) fn is_cut_short(metadata: &Value) -> bool {
    let mut entries = metadata.as_object().into_iter().flatten();
    entries.any(|(key, value)| is_among(&bare(key), STOP_REASONS) && of(key, value) == Some(Verdict::Bad))
}
