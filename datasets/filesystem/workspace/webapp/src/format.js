export const formatTide = (height) => `${height} m`;
