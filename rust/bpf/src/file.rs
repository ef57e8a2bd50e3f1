// SPDX-License-Identifier: GPL-2.0

//! The ELF file that clang makes of an algorithm.

use elf::{abi, endian::LittleEndian, symbol::Symbol, ElfBytes, ParseError};
use metaroce_transport::cc::{Event, Name, NAME_SIZE, VERSION};
use std::collections::BTreeMap;

/// Where `struct metaroce_cc_ops` has its first function: after its version and another word.
const FUNCTIONS: usize = NAME_SIZE + 2 * size_of::<u64>();

/// The index of a section, and an offset in it.
pub type Place = (usize, u64);

pub struct Section<'a> {
    pub name: &'a str,
    pub size: u64,
    /// Empty if it holds only zeros.
    pub bytes: &'a [u8],
}

pub struct File<'a> {
    pub name: Name,
    /// The function of each event.
    pub events: Vec<Option<Place>>,
    pub sections: Vec<Section<'a>>,
    /// The size of each function.
    functions: BTreeMap<Place, u64>,
    /// What the instruction or the pointer at a place refers to.
    pub relocations: BTreeMap<Place, Place>,
}

fn place_of(symbol: &Symbol) -> Place {
    (symbol.st_shndx.into(), symbol.st_value)
}

type Parts<'a> = (
    Vec<Section<'a>>,
    BTreeMap<Place, u64>,
    BTreeMap<Place, Place>,
);

/// The sections, functions and relocations of an object for BPF, or nothing of any other.
fn parts(bytes: &[u8]) -> Result<Option<Parts<'_>>, ParseError> {
    let elf = ElfBytes::<LittleEndian>::minimal_parse(bytes)?;
    let tables = (elf.section_headers_with_strtab()?, elf.symbol_table()?);
    let (abi::EM_BPF, ((Some(headers), Some(names)), Some((symbols, _)))) =
        (elf.ehdr.e_machine, tables)
    else {
        return Ok(None);
    };
    let (mut sections, mut relocations) = (Vec::new(), BTreeMap::new());
    for header in headers.iter() {
        sections.push(Section {
            name: names.get(header.sh_name as usize)?,
            size: header.sh_size,
            bytes: elf.section_data(&header)?.0,
        });
        if header.sh_type == abi::SHT_REL {
            for entry in elf.section_data_as_rels(&header)? {
                let target = place_of(&symbols.get(entry.r_sym as usize)?);
                relocations.insert((header.sh_info as usize, entry.r_offset), target);
            }
        }
    }
    let functions = symbols.iter().filter(|it| it.st_symtype() == abi::STT_FUNC);
    let functions = functions.map(|it| (place_of(&it), it.st_size)).collect();
    Ok(Some((sections, functions, relocations)))
}

impl<'a> File<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        let (sections, functions, relocations) = parts(bytes).ok().flatten().ok_or(
            "it is not a BPF object; `make -C examples/cc` compiles NAME.bpf.c into NAME.bpf.o",
        )?;
        let index = (sections.iter().position(|it| it.name == ".struct_ops"))
            .ok_or("it has no METAROCE_CC_ALGORITHM")?;
        let ops = sections[index].bytes;
        if ops.get(NAME_SIZE..NAME_SIZE + size_of::<u64>()) != Some(&VERSION.to_le_bytes()) {
            return Err("it was not compiled with this version of metaroce-cc.h".into());
        }
        let function = |event| {
            let offset = FUNCTIONS + event * size_of::<u64>();
            relocations.get(&(index, offset as u64)).copied()
        };
        let events: Vec<_> = (0..Event::ALL.len()).map(function).collect();
        if (1..events.len()).any(|at| events[at].is_some() && events[..at].contains(&events[at])) {
            return Err("one function cannot serve two events".into());
        }
        Ok(Self {
            name: Name::new(&ops[..NAME_SIZE]).map_err(|why| why.to_string())?,
            events,
            sections,
            functions,
            relocations,
        })
    }

    /// The instructions of the function that begins at `place`.
    pub fn function(&self, place: Place) -> Option<&'a [u8]> {
        let (size, section) = (self.functions.get(&place)?, self.sections.get(place.0)?);
        section.bytes.get(place.1 as usize..)?.get(..*size as usize)
    }
}
