//! What to install and where to look, on each system.

use std::{env, fs, path::Path};

/// Coral's own package repository no longer answers reliably.
const COMMUNITY_RUNTIME: &str = "https://github.com/feranick/libedgetpu/releases";
const GOOGLE_RUNTIME: &str = "https://github.com/google-coral/libedgetpu/releases";

/// Google's gasket-dkms does not build from Linux 6.12.
pub(super) const INSTALL_DRIVER: &str = "build gasket-dkms with https://github.com/jnicolson/gasket-builder, install it, and then: \
     sudo modprobe apex";

pub(super) const PI_5_OVERLAYS: &str = "on this Raspberry Pi 5, a card also needs the lines \
                                        dtoverlay=pciex1-compat-pi5,no-mip and \
                                        dtoverlay=pcie-32bit-dma-pi5 in config.txt";

pub(super) const USB_CGROUP_RULE: &str = "--device-cgroup-rule 'c 189:* rmw'";

#[derive(Debug, Clone, Copy)]
pub(super) enum System {
    Linux,
    MacOs,
    Windows,
}

impl System {
    pub const THIS: System = if cfg!(windows) {
        System::Windows
    } else if cfg!(target_os = "macos") {
        System::MacOs
    } else {
        System::Linux
    };

    pub fn install_runtime(self) -> String {
        let run = |script| {
            format!("unpack the latest edgetpu_runtime zip from {GOOGLE_RUNTIME}, and run {script}")
        };
        match self {
            System::Linux => format!(
                "install the package libedgetpu1-std for {} from {COMMUNITY_RUNTIME}, a community \
                 build",
                debian_architecture()
            ),
            System::MacOs => run("`sudo bash install.sh`"),
            System::Windows => run("install.bat"),
        }
    }

    pub fn install_dependency(self, name: &str) -> String {
        let is_libusb = name.contains("libusb");
        match self {
            System::Linux if is_libusb => "sudo apt install libusb-1.0-0".to_owned(),
            System::Linux => format!("apt-file search {name}, and install the package that has it"),
            System::MacOs if is_libusb => "brew install libusb".to_owned(),
            _ => self.install_runtime(),
        }
    }

    pub fn find_device(self) -> &'static str {
        match self {
            System::Linux => {
                "plug one in; `lsusb` shows a USB Accelerator as 1a6e:089a or 18d1:9302, and \
                 `lspci -nn` a card as 1ac1:089a"
            }
            System::MacOs => "plug one in; System Information shows it under USB",
            System::Windows => "plug one in; Device Manager shows it",
        }
    }
}

fn debian_architecture() -> &'static str {
    match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "arm" => "armhf",
        other => other,
    }
}

pub(super) fn is_raspberry_pi_5(root: &Path) -> bool {
    let files = [
        "sys/firmware/devicetree/base/model",
        "proc/device-tree/model",
    ];
    let mut models = files
        .iter()
        .flat_map(|file| fs::read_to_string(root.join(file)));
    models.any(|model| {
        model.starts_with("Raspberry Pi 5") || model.starts_with("Raspberry Pi Compute Module 5")
    })
}

#[cfg(test)]
mod tests {
    use super::System::*;

    #[test]
    fn each_system_gets_its_own_installer() {
        assert!(Linux.install_runtime().contains("feranick/libedgetpu"));
        for (system, script) in [(MacOs, "install.sh"), (Windows, "install.bat")] {
            assert!(system.install_runtime().contains(script));
            assert!(!system.install_dependency("libusb-1.0").contains("apt"));
            assert!(!system.find_device().contains("lsusb"));
        }
    }
}
