//! Which kind of Arm core this is, where the instruction set alone does not choose the kernels.

use std::{fs, sync::LazyLock};

/// The part numbers of the Cortex-A34, A53, A35 and A55. Other in-order cores have i8mm, whose
/// kernels do not ask.
const IN_ORDER_PARTS: [u32; 4] = [0xD02, 0xD03, 0xD04, 0xD05];

/// Whether every core issues its instructions in order. Where kinds are mixed, the larger cores do
/// most of the work.
pub fn is_in_order() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        lists_only_in_order(&cpuinfo)
            .or_else(|| own_part().map(|part| IN_ORDER_PARTS.contains(&part)))
            .unwrap_or(false)
    });
    *ANSWER
}

/// None if it lists no Arm core, as under an emulator.
fn lists_only_in_order(cpuinfo: &str) -> Option<bool> {
    let part = |line: &str| {
        let (_, digits) = line.strip_prefix("CPU part")?.split_once("0x")?;
        u32::from_str_radix(digits.trim(), 16).ok()
    };
    let parts = cpuinfo.lines().filter_map(part);
    parts.map(|part| IN_ORDER_PARTS.contains(&part)).min()
}

/// The part number of the core that runs this thread.
#[cfg(target_os = "linux")]
fn own_part() -> Option<u32> {
    const AT_HWCAP: u64 = 16;
    const HWCAP_CPUID: u64 = 1 << 11;
    // SAFETY: the C library has this function, and it takes any key.
    unsafe extern "C" {
        safe fn getauxval(key: u64) -> u64;
    }
    if getauxval(AT_HWCAP) & HWCAP_CPUID == 0 {
        return None;
    }
    let id: u64;
    // SAFETY: with that capability, Linux answers reads of this register.
    unsafe {
        std::arch::asm!("mrs {}, midr_el1", out(reg) id, options(nomem, nostack, preserves_flags));
    }
    Some((id >> 4 & 0xFFF) as u32)
}

#[cfg(not(target_os = "linux"))]
fn own_part() -> Option<u32> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_larger_core_decides() {
        let a53 = "processor\t: 0\nCPU variant\t: 0x0\nCPU part\t: 0xd03\n\n";
        let a72 = "processor\t: 4\nCPU variant\t: 0x0\nCPU part\t: 0xd08\n\n";
        assert_eq!(lists_only_in_order(&a53.repeat(4)), Some(true));
        assert_eq!(lists_only_in_order(a72), Some(false));
        assert_eq!(lists_only_in_order(&[a53, a72, a53].concat()), Some(false));
        assert_eq!(lists_only_in_order("model name\t: another\n"), None);
    }
}
