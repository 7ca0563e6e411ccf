/** The build turns a YAML file, such as a CRD, into its text. */
declare module "*.yaml" {
  const text: string;
  export default text;
}
