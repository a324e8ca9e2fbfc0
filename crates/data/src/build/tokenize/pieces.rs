//! Tokenizes text a piece at a time, and caches the pieces, since tool-calling data is very repetitive.
//!
//! The result is exactly that of the whole text. A piece ends between a letter or digit and a sign or blank, and only
//! where no token of the vocabulary spans those two characters. That suffices for plain BPE behind the steps that are
//! recognised here; any other tokenizer gets its text whole.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use serde_json::{Value, json};
use tokenizers::{ModelWrapper, Result, Tokenizer};

/// Qwen's pattern of words, and Llama 3's but for its runs of digits. No match goes on from a letter or digit to a sign.
const WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

const LONGEST_CACHED: usize = 64;
/// The most pieces in each thread's cache, which then takes some 20 MB.
const MOST_CACHED: usize = 150_000;

/// An id, and the byte at which its text starts.
pub(super) type Token = (u32, u32);
type PieceCache = HashMap<Box<str>, Box<[Token]>>;

pub(super) struct CachingTokenizer {
    /// For each ASCII character, a bit set of the characters that may start a new piece after it.
    cuts: [u128; 128],
    /// The caches that no thread is using.
    caches: Mutex<Vec<PieceCache>>,
}

impl CachingTokenizer {
    pub fn new(tokenizer: &Tokenizer) -> Self {
        let mut cuts = [0; 128];
        if is_plain_bpe(tokenizer) {
            let signs = (0..127u8)
                .filter(|&sign| !sign.is_ascii_alphanumeric())
                .fold(0, |all, sign| all | 1u128 << sign);
            (0..128u8).filter(u8::is_ascii_alphanumeric).for_each(|letter| cuts[usize::from(letter)] = signs);
            for token in tokenizer.get_vocab(true).keys() {
                for (first, second) in token.chars().zip(token.chars().skip(1)) {
                    if let (true, Some(second)) = (first.is_ascii(), spelled_byte(second)) {
                        cuts[first as usize] &= !(1 << second);
                    }
                }
            }
        }
        Self { cuts, caches: Mutex::default() }
    }

    pub fn encode(&self, tokenizer: &Tokenizer, text: &str) -> Result<Vec<Token>> {
        let caches = || self.caches.lock().unwrap_or_else(PoisonError::into_inner);
        let mut cache = caches().pop().filter(|cache| cache.len() < MOST_CACHED).unwrap_or_default();
        let may_cut =
            |pair: &[u8]| (pair[0] | pair[1]) < 128 && self.cuts[usize::from(pair[0])] >> pair[1] & 1 == 1;
        let ends = text.as_bytes().windows(2).zip(1..).filter(|(pair, _)| may_cut(pair)).map(|(_, end)| end);
        let mut tokens = Vec::with_capacity(text.len() / 3);
        let mut start = 0;
        for end in ends.chain([text.len()]) {
            let piece = &text[start..end];
            let mut append =
                |new: &[Token]| tokens.extend(new.iter().map(|&(id, at)| (id, at + start as u32)));
            if let Some(known) = cache.get(piece) {
                append(known);
            } else {
                let encoding = tokenizer.encode(piece, false)?;
                let new: Box<[Token]> = encoding
                    .get_ids()
                    .iter()
                    .zip(encoding.get_offsets())
                    .map(|(&id, &(at, _))| (id, at as u32))
                    .collect();
                append(&new);
                if piece.len() <= LONGEST_CACHED {
                    cache.insert(piece.into(), new);
                }
            }
            start = end;
        }
        caches().push(cache);
        Ok(tokens)
    }
}

/// The ASCII character that a character of a token may stand for: in SentencePiece, in byte-level BPE, or as itself.
fn spelled_byte(character: char) -> Option<u32> {
    match character {
        '▁' => Some(' '.into()),
        '\u{100}'..='\u{120}' => Some(u32::from(character) - 0x100),
        _ => character.is_ascii().then_some(character.into()),
    }
}

/// Whether the tokenizer is BPE with no special handling of the start or the end of a text or a word.
fn is_plain_bpe(tokenizer: &Tokenizer) -> bool {
    let ModelWrapper::BPE(bpe) = tokenizer.get_model() else { return false };
    let affixes = [&bpe.continuing_subword_prefix, &bpe.end_of_word_suffix];
    let normalizer = json!(tokenizer.get_normalizer());
    let replaces_spaces =
        normalizer == json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
    let splits_words = |step: &Value| {
        let pattern = step["pattern"]["Regex"].as_str().map(|pattern| pattern.replace("{1,3}", ""));
        pattern.as_deref() == Some(WORDS) && step["behavior"] == "Isolated" && step["invert"] == false
    };
    let is_plain_step = |step: &Value| match step["type"].as_str() {
        None | Some("Digits") => true,
        Some("ByteLevel") => step["add_prefix_space"] == false,
        Some("Split") if splits_words(step) => true,
        // Gemma's pre-tokenizer splits at spaces, which its normalizer has already replaced.
        Some("Split") => {
            replaces_spaces && step["pattern"] == json!({"String": " "}) && step["invert"] == false
        }
        Some(_) => false,
    };
    let splitter = json!(tokenizer.get_pre_tokenizer());
    let steps = splitter["pretokenizers"].as_array().map_or(std::slice::from_ref(&splitter), Vec::as_slice);
    bpe.dropout.is_none()
        && (!bpe.ignore_merges || steps.iter().any(splits_words))
        && affixes.iter().all(|affix| affix.as_deref().is_none_or(str::is_empty))
        && (normalizer.is_null() || replaces_spaces)
        && steps.iter().all(is_plain_step)
        && tokenizer
            .get_added_tokens_decoder()
            .values()
            .all(|token| !(token.lstrip || token.rstrip || token.single_word))
}
