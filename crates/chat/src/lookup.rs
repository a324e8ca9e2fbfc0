//! Finds a format in the registry: by its name, or by a model's files.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Format;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no prompt format `{0}`; use one of {names}", names = Format::names().join(", "))]
pub struct UnknownFormat(String);

/// A marker that a format needs as one token, and that a tokenizer lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MissingMarker {
    pub marker: &'static str,
    /// The format that suits the tokenizer.
    pub instead: Format,
}

/// A file that tells the formats of one family apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModelFile {
    Tokenizer,
    /// The model's own Jinja template, or nothing if it has none.
    ChatTemplate,
}

/// A model whose family defaults to `instead_of` has the detected format if the text of its `file` `matches`.
pub(crate) struct Detection {
    pub instead_of: Format,
    pub file: ModelFile,
    pub matches: fn(&str) -> bool,
}

impl Format {
    /// The names of [`Self::ALL`].
    pub fn names() -> &'static [&'static str] {
        static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| Format::ALL.map(Format::name).into());
        &NAMES
    }

    /// A model's native format: its family's default, unless its files show a more specific one.
    ///
    /// A file may be large or on the hub, so `read` is called only if the family has such a format.
    pub fn detect<E>(
        family_default: Self,
        mut read: impl FnMut(ModelFile) -> Result<String, E>,
    ) -> Result<Self, E> {
        for format in Self::ALL {
            if let Some(Detection { instead_of, file, matches }) = format.0.detection()
                && instead_of == family_default
                && matches(&read(file)?)
            {
                return Ok(format);
            }
        }
        Ok(family_default)
    }

    /// Why this format does not suit a tokenizer, if it does not. `is_token` says whether a string is one of its tokens.
    ///
    /// A format whose markers may be plain text suits any tokenizer that has no other family's.
    pub fn missing_marker(self, is_token: impl Fn(&str) -> bool) -> Option<MissingMarker> {
        let first_missing = |format: Self| {
            let of_turns = format.turn_markers().into_iter().chain(format.bos_token());
            of_turns.chain(format.call_markers().iter().copied()).find(|marker| !is_token(marker))
        };
        let may_be_plain_text = |format: &Self| format.0.markers().may_be_plain_text;
        let refines_this =
            |format: Self| format.0.detection().is_some_and(|detection| detection.instead_of == self);
        let marker = first_missing(self)?;
        let instead = match Self::ALL.into_iter().find(|&format| first_missing(format).is_none()) {
            Some(native) if may_be_plain_text(&self) && refines_this(native) => return None,
            Some(native) => native,
            None if may_be_plain_text(&self) => return None,
            None => Self::ALL.into_iter().find(may_be_plain_text).expect("some format needs no tokens"),
        };
        Some(MissingMarker { marker, instead })
    }
}

/// The format to assume where no model is known, as for an estimate of a prompt's length.
impl Default for Format {
    fn default() -> Self {
        Self::ALL[0]
    }
}

impl FromStr for Format {
    type Err = UnknownFormat;

    fn from_str(name: &str) -> Result<Self, UnknownFormat> {
        Self::ALL
            .into_iter()
            .find(|format| format.name() == name)
            .ok_or_else(|| UnknownFormat(name.to_owned()))
    }
}

impl Serialize for Format {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// A format is read as a variant of an enum, so that an error lists the names.
impl<'de> Deserialize<'de> for Format {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_enum("Format", Self::names(), NameVisitor)
    }
}

struct NameVisitor;

impl<'de> Visitor<'de> for NameVisitor {
    type Value = Format;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the name of a prompt format")
    }

    fn visit_enum<A: de::EnumAccess<'de>>(self, data: A) -> Result<Format, A::Error> {
        let (name, variant): (String, _) = data.variant()?;
        let format = name.parse().map_err(|_| de::Error::unknown_variant(&name, Format::names()))?;
        de::VariantAccess::unit_variant(variant).map(|()| format)
    }
}
