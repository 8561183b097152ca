//! Loads a compiled model: on an Edge TPU if one can be had, and else on the CPU.

use std::time::Duration;

use runecoral_edgetpu::{error::DeviceError, search::Isolation};

use super::{Backend, failover::Failover, fallback::Standby, loader::Loader, retry::Schedule};
use crate::error::Error;

/// How long loading waits for libedgetpu before the CPU answers in the meantime. An open takes two
/// seconds and a few more with firmware, but one that is going to fail takes 25.
const OPEN_PATIENCE: Duration = Duration::from_secs(6);

pub(super) fn open(loader: Loader) -> Result<Failover, Error> {
    if loader.settings.backend == Some(Backend::Cpu) {
        let cause = DeviceError::NotWanted;
        let engine = Standby::Unprepared.take(&loader, &cause)?;
        return Ok(Failover::on_cpu(loader, engine, cause, None));
    }
    loader.check_programs()?;
    let device = &loader.settings.device;
    let isolation = device.request.isolation;
    let retry = loader.start_attaching(Schedule::NowAndFor(device.wait))?;
    if loader.settings.backend.is_none() {
        // This warns of a twin that disagrees now, and not only once the device has failed.
        loader.model.twin_checks();
    }
    let mut standby = if isolation.uses_worker() {
        Standby::prepare(&loader)
    } else {
        Standby::Unprepared
    };

    // Whoever names a device would rather wait for it.
    let is_in_a_hurry = isolation.uses_worker() && !device.is_named();
    let mut patience = if is_in_a_hurry {
        device.wait.saturating_add(OPEN_PATIENCE)
    } else {
        Duration::MAX
    };
    loop {
        let cause = match retry.wait(patience) {
            Some(Ok(attached)) => return Ok(Failover::on_device(loader, attached, standby)),
            Some(Err(Error::Device(cause))) => cause,
            Some(Err(error)) => return Err(error),
            None => DeviceError::StillOpening(patience),
        };
        if isolation == Isolation::Required && matches!(cause, DeviceError::Isolation(_)) {
            return Err(cause.into());
        }
        match standby.take(&loader, &cause) {
            Ok(engine) => {
                log::warn!("falling back to the CPU: {cause}");
                let retry = isolation.uses_worker().then_some(retry);
                return Ok(Failover::on_cpu(loader, engine, cause, retry));
            }
            Err(_) if matches!(cause, DeviceError::StillOpening(_)) => patience = Duration::MAX,
            Err(error) => return Err(error),
        }
    }
}
